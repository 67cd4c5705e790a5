# In place of a part: the caller has none left, and other threads are slow to finish theirs.
cdef enum:
    WAITING = -1

# Runs one part of a job. Threads are numbered from 0, which is the caller.
ctypedef void (*Task)(void* job, int part, int thread) noexcept nogil

cdef int start_workers(int threads) except -1
cdef void run_parts(Task task, void* job, int parts, int threads) noexcept nogil
cdef double now() noexcept nogil
