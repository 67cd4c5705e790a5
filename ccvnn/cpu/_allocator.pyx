"""A NumPy allocator for outputs: aligned to cache lines, and quick to hand a size out again.

A loop frees the last call's results as it makes the next. Reusing their memory saves the page
faults that take most of the time of a large element-wise call. NumPy calls all this under the GIL.
"""

import math

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset, strcpy

cdef extern from "numpy/arrayobject.h":
    """
    #include <sys/mman.h>
    #ifdef MADV_HUGEPAGE
      #define use_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
      #define use_huge_pages(start, size)
    #endif
    """
    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void*, size_t) noexcept
        void* (*calloc)(void*, size_t, size_t) noexcept
        void* (*realloc)(void*, void*, size_t) noexcept
        void (*free)(void*, void*, size_t) noexcept
    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator
    ctypedef struct PyArrayObject_fields:
        PyObject* mem_handler
    object PyArray_NewFromDescr(type subtype, cnp.dtype descr, int ndim, cnp.npy_intp* shape,
                                cnp.npy_intp* strides, void* data, int flags, void* base)
    void use_huge_pages(void* start, size_t size)

cnp.import_array()

cdef enum:
    LINE = 64
    PAGE = 4096
    HUGE = 4 << 20
    SHELVES = 127
    KEPT_BYTES = 256 << 20

# Stands just before the data.
cdef struct Header:
    void* allocation
    size_t size
    Header* next

cdef Header* shelves[SHELVES]  # lists of free blocks; each list has blocks of one size
cdef size_t kept = 0


cdef inline int shelf_for(size_t size) noexcept:
    return size % SHELVES


cdef Header* take(int shelf) noexcept:
    global kept
    cdef Header* header = shelves[shelf]
    shelves[shelf] = header.next
    kept -= header.size
    return header


cdef void clear(int shelf) noexcept:
    while shelves[shelf]:
        free(take(shelf).allocation)


cdef void* allocate(void* context, size_t size) noexcept:
    cdef int shelf = shelf_for(size)
    if shelves[shelf] and shelves[shelf].size == size:
        return take(shelf) + 1
    cdef char* allocation = <char*>malloc(size + sizeof(Header) + LINE)
    if not allocation:
        return NULL
    cdef char* data = allocation + sizeof(Header)
    data += -<size_t>data % LINE
    (<Header*>data - 1)[0] = Header(allocation, size, NULL)
    if size >= HUGE:
        use_huge_pages(data + -<size_t>data % PAGE, size - PAGE)
    return data


cdef void release(void* context, void* data, size_t size) noexcept:
    global kept
    if not data:
        return
    cdef Header* header = <Header*>data - 1
    cdef int other, shelf = shelf_for(header.size)
    if header.size > KEPT_BYTES:
        free(header.allocation)
        return
    if kept + header.size > KEPT_BYTES:
        for other in range(SHELVES):
            clear(other)
    elif shelves[shelf] and shelves[shelf].size != header.size:
        clear(shelf)
    header.next, shelves[shelf] = shelves[shelf], header
    kept += header.size


cdef void* allocate_zeroed(void* context, size_t count, size_t size) noexcept:
    cdef void* data = allocate(context, count * size)
    return memset(data, 0, count * size) if data else NULL


cdef void* reallocate(void* context, void* old, size_t size) noexcept:
    cdef void* data = allocate(context, size)
    if data and old:
        memcpy(data, old, min(size, (<Header*>old - 1).size))
        release(context, old, 0)
    return data


cdef PyDataMem_Handler handler
strcpy(handler.name, b"ccvnn")
handler.version = 1
handler.allocator = PyDataMemAllocator(NULL, allocate, allocate_zeroed, reallocate, release)
cdef object capsule = PyCapsule_New(&handler, b"mem_handler", NULL)


cdef class Layout:
    """The dtype, shape and strides of an array to be made."""

    def __init__(self, array):
        self.dtype, self.ndim = array.dtype, len(array.shape)
        self.nbytes = <Py_ssize_t>math.prod(array.shape) * array.dtype.itemsize
        for i in range(self.ndim):
            self.shape[i], self.strides[i] = array.shape[i], array.strides[i]

    cdef cnp.ndarray over(self, void* data):
        """Return an array over memory that it does not own."""
        Py_INCREF(self.dtype)
        return PyArray_NewFromDescr(cnp.ndarray, self.dtype, self.ndim, self.shape, self.strides,
                                    data, cnp.NPY_ARRAY_WRITEABLE, NULL)

    cdef cnp.ndarray new(self):
        """Return a dense array, which gives its memory back here when it dies."""
        cdef cnp.ndarray array
        cdef void* data = allocate(NULL, self.nbytes)
        if not data:
            raise MemoryError(f"cannot allocate {self.nbytes:,} bytes for a result")
        try:
            array = self.over(data)
        except BaseException:
            release(NULL, data, 0)
            raise
        Py_INCREF(capsule)
        (<PyArrayObject_fields*>array).mem_handler = <PyObject*>capsule
        cnp.PyArray_ENABLEFLAGS(array, cnp.NPY_ARRAY_OWNDATA)
        return array
