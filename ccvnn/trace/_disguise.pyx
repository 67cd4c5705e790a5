"""A symbol's `__class__`. In Python it would slow every `isinstance` in the tracer."""

from cpython.object cimport PyObject

cdef extern from "Python.h":
    PyObject* PyEval_GetGlobals()

# These must take a symbol for what it is, or they would reach for its memory.
cdef tuple KNOWING = ("ccvnn.", "numpy.", "pandas.", "scipy.")


cdef class Disguise:
    """Shows the user's code the class that a symbol stands for, which `isinstance` accepts."""

    def __get__(self, symbol, kind):
        cdef PyObject* asking = PyEval_GetGlobals()
        if symbol is None or not asking:
            return kind
        module = (<dict>asking).get("__name__")
        if type(module) is str and (<str>module).startswith(KNOWING):
            return kind
        return symbol.stands_for()
