"""The names that some Python code reads, found in its bytecode."""

import contextlib
import dis
import functools
import importlib.util
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from types import CodeType
from typing import Any, NamedTuple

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
    modules: set[str]  # with leading dots if relative
    stores: set[Link]  # what is assigned to, or has an item assigned
    uses: set[tuple[Link, Key | None]]  # each link, with the subscript that follows it, if any


@functools.lru_cache(1024)
def _read(code: CodeType) -> _Reading:
    reading = _Reading(set(), {code.co_name}, set(), set(), set())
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
            reading.modules.add("." * steps[i - 2].argval + step.argval)
        elif step.opname == "MATCH_CLASS":
            reading.uses.add(("getattr", None))
        elif step.opname in ("STORE_GLOBAL", "STORE_ATTR") or (
            step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        ):
            reading.stores.add(step.argval)
        elif step.opname in ("STORE_SUBSCR", "STORE_SLICE"):
            reading.stores.update(_names_in_target(steps, i, code))
        if step.opname in (*_GLOBAL, *_ATTRIBUTE, "LOAD_DEREF"):
            reading.uses.add((step.argval, subscript(i + 1)))
        elif key := subscript(i):
            reading.uses.add((key, subscript(i + 2)))
    return reading


def _names_in_target(steps: list[dis.Instruction], i: int, code: CodeType) -> list[str]:
    """Return the name, if it is a captured one, of what is subscripted: `b` in ``a.b[k] = v``."""

    def start(step: dis.Instruction) -> object:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    return [
        step.argval
        for step in steps[max(0, i - 100) : i]
        if start(step) == start(steps[i])
        and (step.opname in _GLOBAL + _ATTRIBUTE or step.argval in code.co_freevars)
    ][-1:]


def _is_tally(following: list[dis.Instruction]) -> bool:
    """Say whether what was just loaded is only logged to, as in ``n += 1`` or ``log.append(x)``.

    Guarding that would have each signature's trace undo all the others.
    """
    words = [f"{step.opname} {step.argrepr}" for step in following]
    return bool(_TALLY.match(",".join(words)))


class Names:
    """What a body of code names. Attributes are pooled, since objects travel between functions."""

    def __init__(self, ran: Iterable[tuple[CodeType, dict[str, Any]]]) -> None:
        self.attributes = {"__wrapped__"}
        self.modules: set[str] = set()
        self._subscripts: dict[Link, set[Key | None]] = defaultdict(set)
        stores: set[Link] = set()
        for code, space in ran:
            reading, package = _read(code), space.get("__package__")
            self.attributes |= reading.attributes
            stores |= reading.stores
            for name in reading.modules:
                with contextlib.suppress(ImportError):
                    self.modules.add(importlib.util.resolve_name(name, package))
            for link, key in reading.uses:
                self._subscripts[link].add(key)
        self.reflects = not _REFLECTION.isdisjoint(self._subscripts)
        self.probes = self.reflects or "AttributeError" in self  # for attributes that are absent
        self.reads_namespace = "globals" in self
        self.may_keep_state = any(link in self for link in (*stores, "next"))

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
