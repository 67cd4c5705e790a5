"""The codecs, by name and by the identifier that a row carries."""

import operator

from ccvnn.store.codecs.base import Codec, Missing
from ccvnn.store.codecs.deflate import Ezm7, Zip
from ccvnn.store.codecs.fpzip import Fpzip
from ccvnn.store.codecs.palettes import BLOCKS, Palette, Palettized
from ccvnn.store.codecs.rowwise import PACKED, I8x
from ccvnn.store.layout import Layout

__all__ = ["EZM7", "Codec", "Missing", "chain", "for_row", "is_known", "register_codec"]

EZM7 = Ezm7()
EXTERNAL = 0x10000000  # in an identifier: the data is a pointer into a side file
ROTATED = 0x01000000  # in an identifier: i8x rows that were rotated before they were rounded

_TABLES = {"iq2s": 0xAE, "iq2xs": 0xAF, "iq3s": 0xB0, "iq3xxs": 0xB1, "iq2xxs": 0xB2}
_ROWWISE = [
    I8x(),
    *PACKED,
    *(
        Missing(name, 0x8A1E00 | low, "needs look-up tables that ccvnn does not ship")
        for name, low in _TABLES.items()
    ),
]
_BUILT_IN = [
    Zip(),
    EZM7,
    Fpzip(),
    *map(Palette, BLOCKS),
    *(Palettized(bits, blocks[0]) for bits, blocks in BLOCKS.items()),
    *_ROWWISE,
    *(Missing(f"rotated {each.name}", each.identifier | ROTATED) for each in _ROWWISE),
]
_by_name = {codec.name: codec for codec in _BUILT_IN}
_by_identifier = {codec.identifier: codec for codec in _BUILT_IN if codec.identifier}


def register_codec(codec: Codec) -> None:
    """Make a codec known to this process, for writing by name and reading by identifier.

    It may take the place of one registered earlier under the same name and identifier, or of one
    that ccvnn knows but cannot decode.
    """
    if not isinstance(codec, Codec):
        raise TypeError(f"register_codec takes an instance of Codec, not {codec!r}")
    name, identifier = codec.name, operator.index(codec.identifier)
    if not isinstance(name, str) or name in ("", "plain") or "+" in name:
        raise ValueError(f"{name!r} cannot be a codec's name")
    if not 0 < identifier < 2**32:
        raise ValueError(f"a codec's identifier is a 32-bit number above 0, unlike {identifier}")
    twin = identifier ^ EXTERNAL  # the same codec, to s4nnc
    if not twin:
        raise ValueError(f"identifier {identifier:#x} marks plain rows in a side file")
    for old in (_by_name.get(name), _by_identifier.get(identifier), _by_identifier.get(twin)):
        if old and (
            (old.name, old.identifier) != (name, identifier)
            or (old in _BUILT_IN and not isinstance(old, Missing))
        ):
            raise ValueError(f"codec {name!r} clashes with {old.name!r} ({old.identifier:#x})")
    _by_name[name] = _by_identifier[identifier] = codec


def chain(names: str | None) -> list[Codec]:
    """Return the codecs to try, in order, for a name such as "q8p+ezm7"."""
    if names is None or names == "plain":
        return []
    if not isinstance(names, str):
        raise TypeError(f"a codec is given by name, not as {names!r}")
    writable = {n: each for n, each in _by_name.items() if type(each).encode is not Codec.encode}
    for name in names.split("+"):
        if name not in writable:
            problem = "cannot be written" if name in _by_name else "is unknown"
            raise ValueError(f"codec {name!r} {problem}; choose from {', '.join(writable)}")
    return [writable[name] for name in names.split("+")]


def is_known(identifier: int) -> bool:
    return not identifier or identifier in _by_identifier


def for_row(identifier: int, layout: Layout) -> Codec | None:
    """Return the codec that a row was written with, or None if it is plain."""
    if not identifier and not layout.is_quantized:
        return None
    kind, extra = layout.datatype >> 8 & 0xF, layout.datatype >> 32 & 0xFFFFFFFF
    if not identifier:
        return Palettized(kind, extra) if kind in BLOCKS else Missing(f"qx{kind}", 0)
    codec = _by_identifier.get(identifier)
    if not codec:
        return Missing(f"{identifier:#x}", identifier, "is unknown; see ccvnn.store.register_codec")
    if layout.is_quantized or extra:
        return Missing(f"{codec.name} variant {layout.datatype:#x}", identifier)
    return codec
