"""What is known of the state of objects that are written in C."""

import functools
import struct
from types import MemberDescriptorType

_WORD = struct.calcsize("P")

# For each class, the attributes that show all that can change in an instance, or in what it holds.
_FIELDS = {
    "builtins.slice": ("start", "stop", "step"),
    "builtins.BaseException": ("args",),
    "collections.defaultdict": ("default_factory",),
    "pandas._libs.arrays.NDArrayBacked": ("_ndarray", "_dtype"),
    "pandas._libs.internals.Block": ("values", "mgr_locs"),
    "pandas._libs.internals.BlockManager": ("blocks", "axes"),
    "scipy.spatial._ckdtree.cKDTree": ("data", "boxsize", "maxes", "mins"),
}
# These never change, hold nothing that a result could depend on, or have checks of their own.
_WITHOUT_FIELDS = """
    builtins.bytearray builtins.bytes builtins.code builtins.complex builtins.dict builtins.float
    builtins.lazy_import builtins.frozenset builtins.getset_descriptor builtins.int builtins.list
    builtins.member_descriptor builtins.method_descriptor builtins.classmethod_descriptor
    builtins.range builtins.set builtins.str builtins.tuple builtins.wrapper_descriptor
    builtins.PyCapsule array.array collections.deque collections._tuplegetter
    _collections._tuplegetter datetime.date datetime.time datetime.timedelta datetime.tzinfo
    decimal.Decimal functools._lru_list_elem operator.itemgetter re.Pattern _struct.Struct
    _abc._abc_data _thread.lock _thread.RLock types.GenericAlias types.UnionType typing.Union
    typing.TypeVar numpy.dtype numpy._ArrayFunctionDispatcher pandas._libs.internals.BlockPlacement
    pandas._libs.tslibs.offsets.BaseOffset pyarrow.lib.ChunkedArray uarray._Function
    builtins.SuperLU scipy.sparse.linalg._dsolve._superlu.SuperLU
"""
_FIELDS |= dict.fromkeys(_WITHOUT_FIELDS.split(), ())


@functools.lru_cache(1024)
def fields_of(kind: type) -> tuple[str, ...] | None:
    """Return the attributes that hold an instance's C state, or None if it cannot be seen."""
    for base in kind.__mro__:
        if (name := f"{base.__module__}.{base.__name__}") in _FIELDS:
            return _FIELDS[name]
        if str(base.__module__).startswith("ccvnn."):
            return ()
    # A class written in Python has room for its slots, its dict and its weak references alone.
    words = len(slots_of(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return () if kind.__basicsize__ <= object.__basicsize__ + words * _WORD else None


def slots_of(kind: type) -> list[str]:
    """Return the names of the slots that a class and its bases declare in Python."""
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]
