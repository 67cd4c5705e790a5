"""The call path of a compiled function. In Python it would outlast a small step's arithmetic."""

import numpy as np

cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t

from ccvnn.cpu._executor cimport Executable
from ccvnn.trace._guards cimport Guards
from ccvnn.trace._tree cimport Static, flatten_into, unflatten

from ccvnn.cpu import threads
from ccvnn.graph import Spec
from ccvnn.trace import Argument, active_trace, begin_operation
from ccvnn.trace.captures import is_generator
from ccvnn.trace.symbol import Symbol, as_array, checked_dtype
from ccvnn.trace.user_code import locate

cnp.import_array()

cdef object current_trace = active_trace.get
cdef dict thread_settings = vars(threads)

cdef enum:
    ARRAY
    NUMBER
    GENERATOR


cdef class Arguments:
    """The arguments of one call, flattened, with the leaves as arrays that kernels can read."""

    cdef readonly tuple structure
    cdef readonly list arrays, generators
    cdef list kinds

    cdef int take(self, leaf) except -1:
        cdef int kind = ARRAY
        if type(leaf) is float:
            kind, leaf = NUMBER, number(leaf)
        elif type(leaf) is int or type(leaf) is bool:
            kind, leaf = NUMBER, np.array(leaf, bool if type(leaf) is bool else np.int64)
        elif not is_ready(leaf):
            if is_generator(leaf):
                self.kinds.append(GENERATOR)
                self.generators.append(leaf)
                return 0
            if isinstance(leaf, Symbol):
                begin_operation()  # raises: the symbol has outlived its trace
            leaf = as_array(leaf)
            leaf = np.require(leaf, checked_dtype(leaf.dtype), "A")
        self.kinds.append(kind)
        self.arrays.append(leaf)
        return 0

    cdef tuple key(self):
        """Return what a program is specialised on: the structure, dtypes, shapes and strides."""
        cdef cnp.ndarray array
        cdef Py_ssize_t count = len(self.kinds)
        cdef int axis
        for array in self.arrays:
            count += 2 + 2 * cnp.PyArray_NDIM(array)
        layout = PyBytes_FromStringAndSize(NULL, count * sizeof(int64_t))
        cdef int64_t* word = <int64_t*>PyBytes_AS_STRING(layout)
        for kind in self.kinds:
            word[0] = kind
            word += 1
        for array in self.arrays:
            word[0], word[1] = cnp.PyArray_TYPE(array), cnp.PyArray_NDIM(array)
            word += 2
            for axis in range(cnp.PyArray_NDIM(array)):
                word[0] = cnp.PyArray_DIM(array, axis)
                word[1] = cnp.PyArray_STRIDE(array, axis) if word[0] > 1 else 0
                word += 2
        return self.structure, layout

    def signature(self):
        """Return what a trace knows of each leaf."""
        specs = iter([Spec(array.shape, checked_dtype(array.dtype)) for array in self.arrays])
        return tuple([
            None if kind == GENERATOR else Argument(next(specs), kind == NUMBER)
            for kind in self.kinds
        ])


cdef inline bint is_ready(leaf) noexcept:
    if not cnp.PyArray_CheckExact(leaf):
        return False
    cdef int code = cnp.PyArray_TYPE(leaf)
    return (code <= cnp.NPY_DOUBLE or code == cnp.NPY_FLOAT16) and cnp.PyArray_ISBEHAVED_RO(leaf)


cdef number(double value):
    cdef cnp.ndarray array = cnp.PyArray_EMPTY(0, NULL, cnp.NPY_DOUBLE, 0)
    (<double*>cnp.PyArray_DATA(array))[0] = value
    return array


cdef class Compiled:
    """A recording, compiled for one layout of its arguments and one target."""

    cdef readonly object recording, target
    cdef readonly Executable executable
    cdef Guards guards
    cdef list draws, variables, weak
    cdef tuple structure

    def __init__(self, recording, Executable executable, target):
        self.recording, self.executable, self.target = recording, executable, target
        self.guards, self.draws, self.weak = recording.guards, recording.draws, recording.weak
        self.variables = [variable.array for variable in recording.variables]
        self.structure = recording.structure

    cpdef list inputs(self, Arguments arguments):
        """Return the graph's inputs for one call, making its random draws."""
        if not self.draws:
            return arguments.arrays + self.variables
        draws = [draw.make(arguments.generators) for draw in self.draws]
        return arguments.arrays + draws + self.variables

    cpdef object run(self, list inputs):
        """Run the program and return the function's result."""
        cdef list outputs = self.executable.run(inputs)
        for i in self.weak:
            outputs[i] = outputs[i].item()
        return unflatten(self.structure, outputs)


cdef class Dispatcher:
    """Finds the program for each call. A subclass says how to make one that is missing."""

    cdef readonly object function
    cdef readonly dict _programs
    cdef public frozenset _static  # positions and names
    cdef public bint _integers_are_static

    def __init__(self, function, static):
        self.function, self._static, self._programs = function, frozenset(static), {}

    def __call__(self, /, *args, **kwargs):
        if current_trace() is not None:
            return self.function(*args, **kwargs)
        cdef Arguments arguments
        cdef Compiled compiled
        compiled, arguments = self._look_up(args, kwargs)
        return compiled.run(compiled.inputs(arguments))

    cpdef tuple _look_up(self, tuple args, dict kwargs):
        """Return the program for a call, compiling it if need be, and the flattened arguments."""
        cdef Arguments arguments
        cdef Compiled compiled
        try:
            arguments = self.flatten(args, kwargs)
            key = arguments.key()
            try:
                compiled = self._programs.get(key)
            except TypeError as error:
                raise TypeError(
                    "arguments must be arrays and numbers in lists, tuples, dicts and dataclasses, "
                    f"or else hashable ({error})") from None
            if (compiled is None or compiled.target is not thread_settings["target"]
                    or not compiled.guards.hold()):
                compiled = self._compile(key, arguments)
        except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
            if self._adapts_to(error):
                return self._look_up(args, kwargs)
            locate(error)
            raise
        return compiled, arguments

    cdef Arguments flatten(self, tuple args, dict kwargs):
        cdef Arguments arguments = Arguments.__new__(Arguments)
        cdef list tokens = [], leaves = []
        if self._static or self._integers_are_static:
            args = tuple([self.mark(i, value) for i, value in enumerate(args)])
            kwargs = {name: self.mark(name, value) for name, value in kwargs.items()}
        flatten_into((args, kwargs), tokens, leaves, False)
        arguments.structure = tuple(tokens)
        arguments.arrays, arguments.generators, arguments.kinds = [], [], []
        for leaf in leaves:
            arguments.take(leaf)
        return arguments

    cdef object mark(self, where, value):
        if where in self._static or (self._integers_are_static and isinstance(value, int)):
            return Static(value)
        return value
