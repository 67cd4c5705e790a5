cimport numpy as cnp


cdef class Layout:
    cdef cnp.dtype dtype
    cdef int ndim
    cdef Py_ssize_t nbytes
    cdef cnp.npy_intp[64] shape, strides

    cdef cnp.ndarray over(self, void* data)
    cdef cnp.ndarray new(self)
