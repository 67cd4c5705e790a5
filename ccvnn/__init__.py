"""Compile, differentiate and train NumPy code, fast."""

from ccvnn.cpu import get_num_threads, set_num_threads
from ccvnn.transforms import grad, jit, jvp, value_and_grad, vjp

__all__ = ["get_num_threads", "grad", "jit", "jvp", "set_num_threads", "value_and_grad", "vjp"]
