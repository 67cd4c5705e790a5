"""The call path of a compiled function. In Python it would outlast a small step's arithmetic."""

import copy

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t

from ccvnn.cpu._executor cimport Executable
from ccvnn.trace._guards cimport Guards
from ccvnn.trace._tree cimport Static, flatten_into, unflatten

from ccvnn.cpu import threads
from ccvnn.foreign import is_array
from ccvnn.graph import Spec
from ccvnn.trace import Argument, active_trace, begin_operation
from ccvnn.trace.captures import is_generator
from ccvnn.trace.labelled import has_labels, with_labels, without_labels
from ccvnn.trace.symbol import Symbol, as_array, checked_dtype
from ccvnn.trace.tree import flatten, map_leaves
from ccvnn.trace.user_code import locate

cnp.import_array()

cdef object current_trace = active_trace.get
cdef dict thread_settings = vars(threads)

# The structures of calls with only positional arrays and floats, by their number.
cdef list FLAT_CALLS = [flatten(((0.0,) * n, {}))[1] for n in range(9)]

cdef enum:
    ARRAY
    SCALAR
    NUMBER
    TRUE
    FALSE
    GENERATOR


@cython.freelist(4)
cdef class Arguments:
    """The arguments of one call, flattened, with the leaves as arrays that kernels can read."""

    cdef readonly tuple structure
    cdef readonly list arrays, generators
    cdef bytes kinds, layout

    cdef bint take(self, list leaves, bint keeps_labels) except -1:
        """Convert the leaves in place and keep the list, or give up at one that has labels."""
        self.kinds = PyBytes_FromStringAndSize(NULL, len(leaves))
        cdef char* kinds = PyBytes_AS_STRING(self.kinds)
        cdef Py_ssize_t i
        self.arrays, self.generators = leaves, None
        for i in range(len(leaves)):
            leaf, kinds[i] = leaves[i], ARRAY
            if is_ready(leaf):
                continue
            if type(leaf) is float or type(leaf) is int:
                kinds[i], leaves[i] = NUMBER, number(leaf)
            elif type(leaf) is bool:
                kinds[i], leaves[i] = TRUE if leaf else FALSE, number(leaf)
            elif is_generator(leaf):
                kinds[i], self.generators = GENERATOR, [*(self.generators or ()), leaf]
            elif isinstance(leaf, cnp.generic):
                kinds[i], leaves[i] = SCALAR, made_ready(leaf)
            elif keeps_labels and has_labels(leaf):
                return False
            else:
                leaves[i] = made_ready(leaf)
        if self.generators:
            self.arrays = [leaves[i] for i in range(len(leaves)) if kinds[i] != GENERATOR]
        self.describe()
        return True

    cdef int describe(self) except -1:
        """Pack the dtypes, shapes and strides, which a program is specialised on."""
        cdef cnp.ndarray array
        cdef Py_ssize_t count = len(self.kinds)
        cdef int axis
        for array in self.arrays:
            count += 2 + 2 * cnp.PyArray_NDIM(array)
        self.layout = PyBytes_FromStringAndSize(NULL, count * sizeof(int64_t))
        cdef int64_t* word = <int64_t*>PyBytes_AS_STRING(self.layout)
        cdef char kind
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
        return 0

    def signature(self):
        """Return what a trace knows of each leaf."""
        specs = iter([Spec(array.shape, checked_dtype(array.dtype)) for array in self.arrays])
        truths = {TRUE: True, FALSE: False}
        return tuple([
            None if kind == GENERATOR
            else Argument(next(specs), kind not in (ARRAY, SCALAR), truths.get(kind), kind == ARRAY)
            for kind in self.kinds
        ])


cdef inline bint is_ready(leaf) noexcept:
    if not cnp.PyArray_CheckExact(leaf):
        return False
    cdef int code = cnp.PyArray_TYPE(leaf)
    return (code <= cnp.NPY_DOUBLE or code == cnp.NPY_FLOAT16) and cnp.PyArray_ISBEHAVED_RO(leaf)


cdef made_ready(leaf):
    if isinstance(leaf, Symbol):
        begin_operation()  # raises: the symbol has outlived its trace
    if getattr(leaf, "is_model_node", False):
        raise OnModelNode(leaf)
    array = as_array(leaf)
    return np.require(array, checked_dtype(array.dtype), "A")


def copied(leaf):
    if has_labels(leaf):
        return copy.deepcopy(leaf)
    return np.array(as_array(leaf)) if is_array(leaf) else leaf


cdef number(value):
    cdef int code = (cnp.NPY_DOUBLE if type(value) is float
                     else cnp.NPY_INT64 if type(value) is int else cnp.NPY_BOOL)
    cdef cnp.ndarray array = cnp.PyArray_EMPTY(0, NULL, code, 0)
    if code == cnp.NPY_DOUBLE:
        (<double*>cnp.PyArray_DATA(array))[0] = value
    elif code == cnp.NPY_INT64:
        (<int64_t*>cnp.PyArray_DATA(array))[0] = value
    else:
        (<char*>cnp.PyArray_DATA(array))[0] = value
    return array


@cython.final
cdef class Compiled:
    """A recording, compiled for one layout of its arguments and one target."""

    cdef readonly object recording, target
    cdef readonly Executable executable
    cdef readonly list constants  # which the executable takes as its last inputs
    cdef readonly bint is_lasting  # or else it serves for one call
    cdef Guards guards
    cdef list batches, draws, variables, updated, weak
    cdef tuple structure, called_with
    cdef bytes layout

    def __init__(self, recording, Executable executable, constants, target, Arguments arguments):
        self.constants, self.batches = constants, recording.batches
        self.is_lasting = not (recording.doubt or recording.is_on_trial)
        self.called_with, self.layout = arguments.structure, arguments.layout
        self.recording, self.executable, self.target = recording, executable, target
        self.guards, self.draws, self.weak = recording.guards, recording.draws, recording.weak
        self.variables = [variable.array for variable in recording.variables]
        first = len(recording.graph.inputs) - len(self.variables)
        self.updated = [self.variables[i - first] for i in recording.updates]
        self.structure = recording.structure

    cdef bint overwrites(self, Arguments arguments) noexcept:
        """Say whether an argument looks into a variable, which might change while it is read."""
        cdef cnp.ndarray array, variable
        for array in arguments.arrays:
            if cnp.PyArray_BASE(array):
                for variable in self.updated:
                    if (0 <= cnp.PyArray_BYTES(array) - cnp.PyArray_BYTES(variable)
                            < <Py_ssize_t>cnp.PyArray_NBYTES(variable)):
                        return True
        return False

    cpdef list inputs(self, Arguments arguments):
        """Return the graph's inputs for one call, making its random draws."""
        if not self.draws:
            return arguments.arrays + self.variables if self.variables else arguments.arrays
        draws = [draw.make(arguments.generators) for draw in self.draws]
        return arguments.arrays + draws + self.variables

    cpdef object run(self, list inputs):
        """Run the program and return the function's result."""
        cdef list outputs = self.executable.run(
            inputs + self.constants if self.constants else inputs)
        for i in self.weak:
            outputs[i] = outputs[i].item()
        return unflatten(self.structure, outputs)


class OnModelNode(Exception):
    """An argument is a node of a model that is being wired, so the call becomes a layer."""


cdef class Dispatcher:
    """Finds the program for each call. A subclass says how to make one that is missing."""

    cdef readonly object function
    cdef readonly dict _programs
    cdef readonly frozenset _static  # positions and names
    cdef public bint _integers_are_static
    cdef public bint _reads_lists  # as arrays, not as containers
    cdef public bint _takes_out
    cdef public bint _keeps_labels  # or else a Series, say, is read as the array of its numbers
    cdef readonly Py_ssize_t _calls
    cdef Compiled latest

    def __init__(self, function, static):
        self.function, self._static, self._programs = function, frozenset(static), {}

    def __call__(self, /, *args, **kwargs):
        if self._takes_out and "out" in kwargs:
            return self._call_into(*args, **kwargs)
        if current_trace() is not None:
            if not self._keeps_labels:
                args, kwargs = without_labels((args, kwargs))
            return self.function(*args, **kwargs)
        cdef Arguments arguments = Arguments.__new__(Arguments)
        cdef Compiled compiled
        try:
            compiled = self.find(arguments, args, kwargs)
        except OnModelNode as found:
            return found.args[0].__array_function__(self, (), args, kwargs)
        if compiled.updated and compiled.overwrites(arguments):
            args, kwargs = map_leaves(copied, (args, kwargs))
            return self(*args, **kwargs)
        return compiled.run(compiled.inputs(arguments))

    def _look_up(self, tuple args, dict kwargs):
        """Return the program for a call, compiling it if need be, and the flattened arguments."""
        cdef Arguments arguments = Arguments.__new__(Arguments)
        return self.find(arguments, args, kwargs), arguments

    cdef Compiled find(self, Arguments arguments, tuple args, dict kwargs):
        cdef Compiled compiled = self.latest
        self._calls += 1
        try:
            self.read(arguments, args, kwargs)
            # Comparing with the last call is quicker than hashing.
            if (compiled is None or compiled.layout != arguments.layout or not (
                    compiled.called_with is arguments.structure
                    or compiled.called_with == arguments.structure)):
                compiled = self._programs.get(key_of(arguments))
            if (compiled is None or compiled.target is not thread_settings["target"]
                    or not compiled.is_lasting or not compiled.guards.hold()):
                compiled = self._compile(key_of(arguments), arguments)
        except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
            if self._adapts_to(error):
                return self.find(arguments, args, kwargs)
            locate(error)
            raise
        self.latest = compiled
        for batch in compiled.batches:
            if not batch.fits(arguments.arrays):
                return (<Dispatcher>self._for_each_integer).find(arguments, args, kwargs)
        return compiled

    cdef int read(self, Arguments arguments, tuple args, dict kwargs) except -1:
        cdef list tokens, leaves
        cdef tuple given = args
        cdef dict named = kwargs
        if not kwargs and not self._static and is_flat(args):
            arguments.structure, leaves = FLAT_CALLS[len(args)], list(args)
        else:
            if self._static or self._integers_are_static or self._reads_lists:
                args = tuple([self.mark(i, value) for i, value in enumerate(args)])
                kwargs = {name: self.mark(name, value) for name, value in kwargs.items()}
            tokens, leaves = [], []
            flatten_into((args, kwargs), tokens, leaves, False, 0)
            arguments.structure = tuple(tokens)
        if arguments.take(leaves, self._keeps_labels):
            return 0
        args, kwargs = with_labels((given, named))
        return self.read(arguments, args, kwargs)

    cdef object mark(self, where, value):
        if where in self._static or (self._integers_are_static and isinstance(value, int)):
            return Static(value)
        if self._reads_lists and isinstance(value, (list, tuple)):
            return np.asarray(value)
        return value


cdef inline bint is_flat(tuple args) noexcept:
    for x in args:
        if not (cnp.PyArray_Check(x) or type(x) is float):
            return False
    return len(args) < len(FLAT_CALLS)


cdef tuple key_of(Arguments arguments):
    cdef tuple key = (arguments.structure, arguments.layout)
    try:
        hash(key)
    except TypeError as error:
        raise TypeError(
            "arguments must be arrays and numbers in lists, tuples, dicts and dataclasses, "
            f"or else hashable ({error})") from None
    return key
