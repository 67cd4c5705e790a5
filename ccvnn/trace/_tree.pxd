cdef class Static:
    cdef object value


cdef int flatten_into(object tree, list tokens, list leaves, bint static, int depth) except -1
cpdef object unflatten(tuple structure, list leaves, bint labels=*)
