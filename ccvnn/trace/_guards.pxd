cdef class Guards:
    cdef list checks

    cpdef bint hold(self) except -1
