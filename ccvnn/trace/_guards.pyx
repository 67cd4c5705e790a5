"""The fast half of guarding captured values: seeing what code runs, and checking before a call."""

import gc

import numpy as np

cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.string cimport memcmp

cdef extern from "Python.h":
    ctypedef struct PyFrameObject:
        pass
    ctypedef int (*Py_tracefunc)(PyObject*, PyFrameObject*, int, PyObject*) except -1
    ctypedef struct PyThreadState:
        Py_tracefunc c_profilefunc
        PyObject* c_profileobj
    enum:
        PyTrace_CALL
        PyTrace_RETURN
    PyThreadState* PyThreadState_Get()
    void PyEval_SetProfile(Py_tracefunc function, PyObject* state)
    object PyFrame_GetCode "(PyObject*)PyFrame_GetCode"(PyFrameObject* frame)
    object PyFrame_GetGlobals(PyFrameObject* frame)
    PyObject* PyCell_GET(object cell)

cnp.import_array()

missing = object()
cdef tuple PLAIN = (int, str, bytes, bool)


cdef class Watcher:
    """Collects the Python code that this thread runs in a block, apart from imports.

    The garbage collector waits meanwhile, or its callbacks and finalizers would be collected too.
    """

    cdef readonly dict ran  # (code, globals), by their ids
    cdef Py_tracefunc outer_function
    cdef object outer_state
    cdef PyFrameObject* importing
    cdef bint was_collecting

    def __init__(self):
        self.ran = {}

    def __enter__(self):
        cdef PyThreadState* thread = PyThreadState_Get()
        self.outer_function = thread.c_profilefunc
        self.outer_state = <object>thread.c_profileobj if thread.c_profileobj else missing
        self.was_collecting = gc.isenabled()
        gc.disable()
        PyEval_SetProfile(observe, <PyObject*>self)
        return self

    def __exit__(self, *_):
        cdef PyObject* state = NULL if self.outer_state is missing else <PyObject*>self.outer_state
        PyEval_SetProfile(self.outer_function, state)
        if self.was_collecting:
            gc.enable()


cdef int observe(PyObject* state, PyFrameObject* frame, int event, PyObject* detail) except -1:
    cdef Watcher watcher = <Watcher>state
    if event == PyTrace_RETURN and frame == watcher.importing:
        watcher.importing = NULL
    elif event == PyTrace_CALL and not watcher.importing:
        code, namespace = PyFrame_GetCode(frame), PyFrame_GetGlobals(frame)
        key = <size_t><PyObject*>code ^ <size_t><PyObject*>namespace << 20
        if key not in watcher.ran:
            if code.co_name == "_find_and_load":
                watcher.importing = frame
            else:
                watcher.ran[key] = code, namespace
    if watcher.outer_function:  # a profiler, which must still see its calls
        state = NULL if watcher.outer_state is missing else <PyObject*>watcher.outer_state
        return watcher.outer_function(state, frame, event, detail)
    return 0


cdef inline bint is_same(object now, object then) except -1:
    if now is then:
        return True
    if type(now) is not type(then):
        return False
    if isinstance(now, (float, np.generic)):
        return np.asarray(now).tobytes() == np.asarray(then).tobytes()
    return type(now) in PLAIN and now == then


cdef class Check:
    """Something that was true when a function was traced."""

    cdef object holder, key, value

    def __init__(self, holder, key, value):
        self.holder, self.key, self.value = holder, key, value

    cdef bint holds(self) except -1:
        raise NotImplementedError


cdef class Item(Check):
    """A dict has this value, or `missing`, under this key."""

    cdef bint holds(self) except -1:
        cdef PyObject* found = PyDict_GetItemWithError(self.holder, self.key)
        return is_same(<object>found if found else missing, self.value)


cdef class Cell(Check):
    """A closure variable has this value."""

    cdef bint holds(self) except -1:
        cdef PyObject* found = PyCell_GET(self.holder)
        return is_same(<object>found if found else missing, self.value)


cdef class Attribute(Check):
    """An attribute has this value, or is `missing`."""

    cdef bint holds(self) except -1:
        return is_same(getattr(self.holder, self.key, missing), self.value)


cdef class Returns(Check):
    """A function without arguments returns this value."""

    cdef bint holds(self) except -1:
        return is_same(self.holder(), self.value)


cdef class Items(Check):
    """A collection has the items of this tuple, in order."""

    cdef bint holds(self) except -1:
        cdef tuple then = self.value
        cdef Py_ssize_t i = 0
        if len(self.holder) != len(then):
            return False
        for item in self.holder:
            if i == len(then) or not is_same(item, then[i]):
                return False
            i += 1
        return True


cdef class Contents(Check):
    """An array has the bytes of this snapshot."""

    cdef bint holds(self) except -1:
        cdef cnp.ndarray now = self.holder, then = self.value
        if not (cnp.PyArray_SAMESHAPE(now, then) and cnp.PyArray_EquivArrTypes(now, then)):
            return False
        if not (cnp.PyArray_IS_C_CONTIGUOUS(now) and cnp.PyArray_IS_C_CONTIGUOUS(then)
                or cnp.PyArray_IS_F_CONTIGUOUS(now) and cnp.PyArray_IS_F_CONTIGUOUS(then)):
            return now.tobytes() == then.tobytes()
        return not memcmp(cnp.PyArray_DATA(now), cnp.PyArray_DATA(then), cnp.PyArray_NBYTES(now))


cdef class Guards:
    """Checks that together say that a trace is still good."""

    def __init__(self, checks):
        self.checks = list(checks)

    def __len__(self):
        return len(self.checks)

    cpdef bint hold(self) except -1:
        """Say whether every captured value is as it was."""
        for check in self.checks:
            if not (<Check>check).holds():
                return False
        return True
