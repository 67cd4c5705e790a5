"""What this processor can run, and the inner loops that ufuncs lend."""

cimport numpy as cnp

cdef extern from *:
    """
    #if defined(__x86_64__)
      #define HAS(feature) __builtin_cpu_supports(feature)
    #else
      #define HAS(feature) 0
    #endif
    #define has_avx2() (HAS("avx2") && HAS("fma"))
    #define has_avx512() (HAS("avx512f") && HAS("avx512dq") && HAS("avx512bw") && HAS("avx512vl"))
    """
    bint has_avx2()
    bint has_avx512()

cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        int nargs
        int ntypes
        void** functions
        void** data
        const char* types

cnp.import_array()


def instruction_sets():
    """Return the builds of the kernels that are safe to import, the fastest last."""
    return ["baseline", "avx2", "avx512"][:1 + has_avx2() + (has_avx2() and has_avx512())]


def borrow_loop(ufunc, tuple dtypes):
    """Return the addresses of a ufunc's inner loop for these dtypes, and of the loop's data."""
    cdef PyUFuncObject* u = <PyUFuncObject*>ufunc
    cdef int i, k
    for i in range(u.ntypes):
        for k in range(u.nargs):
            if not cnp.PyArray_EquivTypenums(u.types[i * u.nargs + k], dtypes[k].num):
                break
        else:
            if u.functions[i]:
                return <size_t>u.functions[i], <size_t>(u.data[i] if u.data else NULL)
    listed = ", ".join(map(str, dtypes[:u.nargs - 1]))
    raise TypeError(f"{ufunc.__name__} cannot be compiled for {listed}")
