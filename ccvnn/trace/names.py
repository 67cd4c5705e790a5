"""The names that some Python code reads, found in its bytecode."""

import dis
import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from types import CodeType
from typing import NamedTuple

_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_TALLY = re.compile(
    r"LOAD_(METHOD|ATTR) [^,]*\bappend\b"
    r"|(LOAD_CONST [^,]*,COPY ,COPY ,BINARY_SUBSCR ,)?"
    r"LOAD_CONST \d+,BINARY_OP \+=,(SWAP|STORE_[DG])"
)
# Code that names one of these can reach attributes that it does not name.
_REFLECTION = frozenset(
    ("getattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict", "astuple")
)


class Key(NamedTuple):
    """A constant subscript, as a link in a chain such as ``config["model"]["k"]``."""

    value: Hashable


Link = str | Key


class _Reading(NamedTuple):
    globals: set[str]
    attributes: set[str]
    modules: set[str]
    uses: set[tuple[Link, Key | None]]  # each link, with the subscript that follows it, if any


@functools.lru_cache(1024)
def _read(code: CodeType) -> _Reading:
    reading = _Reading(set(), {code.co_name}, set(), set())
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]

    def subscript(i: int) -> Key | None:
        if [step.opname for step in steps[i : i + 2]] != ["LOAD_CONST", "BINARY_SUBSCR"]:
            return None
        # At a jump target, the subscripted value may have come from somewhere else.
        straight = not (steps[i].is_jump_target or steps[i + 1].is_jump_target)
        return Key(steps[i].argval) if straight and type(steps[i].argval) is str else None

    for i, step in enumerate(steps):
        if step.opname.startswith("LOAD") and _is_tally(steps[i + 1 : i + 8]):
            continue
        if step.opname in _GLOBAL:
            reading.globals.add(step.argval)
        elif step.opname in _ATTRIBUTE:
            reading.attributes.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            reading.modules.add(step.argval)
        if step.opname in (*_GLOBAL, *_ATTRIBUTE, "LOAD_DEREF"):
            reading.uses.add((step.argval, subscript(i + 1)))
        elif key := subscript(i):
            reading.uses.add((key, subscript(i + 2)))
    return reading


def _is_tally(following: list[dis.Instruction]) -> bool:
    """Say whether what was just loaded is only logged to, as in ``n += 1`` or ``log.append(x)``.

    Guarding that would have each signature's trace undo all the others.
    """
    words = [f"{step.opname} {step.argrepr}" for step in following]
    return bool(_TALLY.match(",".join(words)))


class Names:
    """What a body of code names. Attributes are pooled, since objects travel between functions."""

    def __init__(self, codes: Iterable[CodeType]) -> None:
        self.attributes = {"__wrapped__"}
        self.modules: set[str] = set()
        self._subscripts: dict[Link, set[Key | None]] = defaultdict(set)
        for reading in map(_read, codes):
            self.attributes |= reading.attributes
            self.modules |= reading.modules
            for link, key in reading.uses:
                self._subscripts[link].add(key)
        self.reflects = not _REFLECTION.isdisjoint(self._subscripts)
        self.reads_namespace = "globals" in self._subscripts

    def __contains__(self, link: Link) -> bool:
        return link in self._subscripts

    @staticmethod
    def globals_of(code: CodeType) -> set[str]:
        """Return the global names that one piece of code reads."""
        return _read(code).globals

    def keys_after(self, link: Link | None) -> list[Key] | None:
        """Return the subscripts that follow a link, or None if it is ever used in another way."""
        keys = self._subscripts.get(link) if link is not None and not self.reflects else None
        return None if not keys or None in keys else [key for key in keys if key]
