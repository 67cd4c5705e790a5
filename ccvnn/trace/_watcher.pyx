"""The profile hook, which sees what code a traced function runs."""

from cpython.object cimport PyObject

cdef extern from "Python.h":
    ctypedef struct PyFrameObject:
        pass
    ctypedef int (*Py_tracefunc)(PyObject*, PyFrameObject*, int, PyObject*) except -1
    ctypedef struct PyThreadState:
        Py_tracefunc c_profilefunc
        PyObject* c_profileobj
        int tracing
    ctypedef struct PyCFunctionObject:
        void* m_ml
        PyObject* m_self
    enum:
        PyTrace_CALL
        PyTrace_RETURN
        PyTrace_C_CALL
        PyTrace_C_EXCEPTION
        PyTrace_C_RETURN
    PyThreadState* PyThreadState_Get()
    void PyEval_SetProfile(Py_tracefunc function, PyObject* state)
    object PyFrame_GetCode "(PyObject*)PyFrame_GetCode"(PyFrameObject* frame)
    object PyFrame_GetGlobals(PyFrameObject* frame)
    bint PyCFunction_Check(PyObject* value)


cpdef enum Effect:
    PURE  # its result depends on its arguments alone
    MUTATES  # as PURE, but it changes the object whose method it is
    OUTPUT  # nothing that it reads or calls reaches its caller
    UNKNOWN


cdef enum:
    RECENT = 1021

cdef object nothing = object()


cdef class Hook:
    """Collects the code that this thread runs in a block. A subclass says what each call means."""

    cdef readonly dict ran  # (code, globals), by their ids
    cdef readonly set mutated  # the ids of the objects that a method changed
    cdef readonly bint was_blind
    cdef dict effects  # of C functions, by their address
    cdef Py_tracefunc outer_function
    cdef object outer_state
    cdef PyFrameObject* skipped  # nothing is collected until this frame, or its C call, returns
    cdef bint skips_c_call
    cdef size_t[RECENT] recent  # keys that need no second look, to spare most calls the dicts

    def __init__(self):
        self.ran, self.mutated, self.effects = {}, set(), {}

    def __enter__(self):
        cdef PyThreadState* thread = PyThreadState_Get()
        self.outer_function = thread.c_profilefunc
        self.outer_state = <object>thread.c_profileobj if thread.c_profileobj else nothing
        self.was_blind = thread.tracing  # Python calls no hook from within one, as at pdb's prompt
        PyEval_SetProfile(observe, <PyObject*>self)
        return self

    def __exit__(self, *_):
        self.was_blind |= PyThreadState_Get().c_profileobj != <PyObject*>self
        cdef PyObject* state = NULL if self.outer_state is nothing else <PyObject*>self.outer_state
        PyEval_SetProfile(self.outer_function, state)

    cdef int see_call(self, PyFrameObject* frame) except -1:
        code, namespace = PyFrame_GetCode(frame), PyFrame_GetGlobals(frame)
        cdef size_t key = <size_t><PyObject*>code ^ <size_t><PyObject*>namespace << 20
        if self.recent[key % RECENT] == key:
            return 0
        if key not in self.ran and self.skips(code, namespace):
            self.skipped, self.skips_c_call = frame, False
        else:
            self.ran[key], self.recent[key % RECENT] = (code, namespace), key
        return 0

    cdef int see_c_call(self, PyFrameObject* frame, PyCFunctionObject* function) except -1:
        cdef size_t key = <size_t>function.m_ml
        if self.recent[key % RECENT] == key:
            return 0
        found = self.effects.get(key)
        if found is None:
            found = self.effects[key] = int(self.effect_of(<object>function))
        cdef int effect = found
        if effect == PURE:
            self.recent[key % RECENT] = key
        elif effect == MUTATES:
            self.mutated.add(<size_t>function.m_self)
        elif effect == OUTPUT:
            self.skipped, self.skips_c_call = frame, True
        elif effect == UNKNOWN:
            self.note_unknown(<object>function, <object>frame)
        return 0


cdef int observe(PyObject* state, PyFrameObject* frame, int event, PyObject* detail) except -1:
    cdef Hook hook = <Hook>state
    if hook.skipped:
        if frame == hook.skipped and (event == PyTrace_RETURN or (
                hook.skips_c_call and event in (PyTrace_C_RETURN, PyTrace_C_EXCEPTION))):
            hook.skipped = NULL
    elif event == PyTrace_CALL:
        hook.see_call(frame)
    elif event == PyTrace_C_CALL and PyCFunction_Check(detail):
        hook.see_c_call(frame, <PyCFunctionObject*>detail)
    if hook.outer_function:  # a profiler, which must still see its calls
        state = NULL if hook.outer_state is nothing else <PyObject*>hook.outer_state
        return hook.outer_function(state, frame, event, detail)
    return 0
