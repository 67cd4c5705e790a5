"""Getting new memory's pages in one call, which costs much less than a fault for each."""

from libc.stdint cimport uint8_t, uintptr_t
from posix.mman cimport madvise
from posix.unistd cimport _SC_PAGESIZE, sysconf

import sys

cdef enum:
    POPULATE_WRITE = 23  # since Linux 5.14. An older one refuses it, and nothing is lost

cdef bint is_linux = sys.platform == "linux"
cdef uintptr_t page = sysconf(_SC_PAGESIZE)


def populate(uint8_t[::1] memory):
    """Have the pages of memory that is about to be written made ready. Its contents stay."""
    cdef uintptr_t start
    if is_linux and memory.shape[0]:
        start = <uintptr_t>&memory[0]
        madvise(<void*>(start - start % page), memory.shape[0] + start % page, POPULATE_WRITE)
