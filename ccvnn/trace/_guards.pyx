"""The checks that run before each call, to see that nothing a trace captured has changed."""

import numpy as np

cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.string cimport memcmp

from ccvnn.trace.stored import are_interchangeable, is_traced_again

cdef extern from "Python.h":
    ctypedef struct Class "PyTypeObject":
        unsigned int tp_version_tag  # 0 once the class or a base has changed, until it is used
    PyObject* PyCell_GET(object cell)
    object PyObject_GenericGetDict(object value, void* context)

cnp.import_array()

missing = object()
cdef tuple PLAIN = (int, str, bytes, bool)


cdef inline bint is_same(object now, object then) except -1:
    if now is then:
        return True
    if type(now) is not type(then):
        return False
    if isinstance(now, (float, np.generic)):
        return np.asarray(now).tobytes() == np.asarray(then).tobytes()
    return now == then if type(now) in PLAIN else is_traced_again(now, then)


cdef class Check:
    """Something that was true when a function was traced."""

    cdef object holder, key, value
    cdef readonly str name  # of the value, as the user knows it

    def __init__(self, holder, key, value, name):
        self.holder, self.key, self.value, self.name = holder, key, value, name

    cdef bint holds(self) except -1:
        raise NotImplementedError


cdef class Item(Check):
    """A dict has this value, or `missing`, under this key."""

    cdef bint holds(self) except -1:
        cdef PyObject* found = PyDict_GetItemWithError(self.holder, self.key)
        return found == <PyObject*>self.value or is_same(
            <object>found if found else missing, self.value)


cdef class StoredItem(Item):
    """As `Item`, for one that the function sets itself, perhaps to a new but equal array."""

    cdef bint holds(self) except -1:
        return Item.holds(self) or are_interchangeable(
            self.holder.get(self.key, missing), self.value)


cdef class Cell(Check):
    """A closure variable has this value."""

    cdef bint holds(self) except -1:
        cdef PyObject* found = PyCell_GET(self.holder)
        return is_same(<object>found if found else missing, self.value)


cdef class Attribute(Check):
    """An attribute has this value, or is `missing`."""

    cdef bint holds(self) except -1:
        return is_same(getattr(self.holder, self.key, missing), self.value)


def own_dict(value):
    """Return the dict that really holds an object's attributes, if it has one."""
    try:
        return PyObject_GenericGetDict(value, NULL)
    except AttributeError:
        return None


cdef class Instance(Check):
    """An object is of the class in `key`, and has this `__dict__` unless that is None."""

    cdef bint holds(self) except -1:
        return type(self.holder) is self.key and (
            self.value is None or PyObject_GenericGetDict(self.holder, NULL) is self.value)


def members(kind, names):
    """Return, in one list, the names and values in a class and its bases, or those in `names`."""
    found = []
    for base in kind.__mro__[:len(kind.__mro__) - 1]:
        for name, value in vars(base).items():
            # Python itself adds data such as __slotnames__ on first use.
            if (callable(value) or not name.startswith("__")) if names is None else name in names:
                found += name, value
    return found


cdef class Members(Check):
    """A class has these `members`. They are compared only when its version has moved on."""

    cdef unsigned int version

    cdef bint holds(self) except -1:
        if self.version and self.version == (<Class*>self.holder).tp_version_tag:
            return True
        getattr(self.holder, "__init__")  # which gives the class a version
        now = members(self.holder, self.key)
        if len(now) != len(self.value):
            return False
        for member, then in zip(now, self.value):
            if not is_same(member, then):
                return False
        self.version = (<Class*>self.holder).tp_version_tag
        return True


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
    """An array has the bytes of this snapshot. A `key` is a function that makes it NumPy's."""

    cdef bint holds(self) except -1:
        cdef cnp.ndarray now = self.holder if self.key is None else self.key(self.holder)
        cdef cnp.ndarray then = self.value
        if not (cnp.PyArray_SAMESHAPE(now, then) and cnp.PyArray_EquivArrTypes(now, then)):
            return False
        if not (cnp.PyArray_IS_C_CONTIGUOUS(now) and cnp.PyArray_IS_C_CONTIGUOUS(then)
                or cnp.PyArray_IS_F_CONTIGUOUS(now) and cnp.PyArray_IS_F_CONTIGUOUS(then)):
            return now.tobytes() == then.tobytes()
        return not memcmp(cnp.PyArray_DATA(now), cnp.PyArray_DATA(then), cnp.PyArray_NBYTES(now))


cdef class ReadOnly(Check):
    """An array cannot be written to."""

    cdef bint holds(self) except -1:
        return not cnp.PyArray_ISWRITEABLE(self.holder)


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

    def changed(self):
        """Return the name of a value that has changed, if any has."""
        for check in self.checks:
            if not (<Check>check).holds():
                return (<Check>check).name
