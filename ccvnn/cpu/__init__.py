"""The CPU back end: the executor, its thread pool and its kernels."""

from ccvnn.cpu._executor import Executable
from ccvnn.cpu.threads import get_num_threads, set_num_threads

__all__ = ["Executable", "get_num_threads", "set_num_threads"]
