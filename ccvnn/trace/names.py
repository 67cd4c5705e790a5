"""The names that some Python code reads, found in its bytecode."""

import contextlib
import dis
import functools
import importlib.util
import inspect
import math
import re
import sys
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

# Instructions that Python's versions spell differently, under one name each.
_SPELLINGS = {
    "LOAD_NAME": "LOAD_GLOBAL",
    "LOAD_FROM_DICT_OR_GLOBALS": "LOAD_GLOBAL",
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_SUPER_ATTR": "LOAD_ATTR",
    "IMPORT_FROM": "LOAD_ATTR",
    "LOAD_CLASSDEREF": "LOAD_DEREF",
    "LOAD_FROM_DICT_OR_DEREF": "LOAD_DEREF",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_COMMON_CONSTANT": "LOAD_CONST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "DELETE_ATTR": "STORE_ATTR",
    "DELETE_GLOBAL": "STORE_GLOBAL",
    "DELETE_SUBSCR": "STORE_SUBSCR",
    "STORE_SLICE": "STORE_SUBSCR",
}
_LOADS = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_DEREF")
_TALLY = re.compile(
    r"LOAD_ATTR append,"
    r"|(LOAD_CONST [^,]*,COPY 2,COPY 2,BINARY_OP \[\],)?"
    r"LOAD_CONST \d+,BINARY_OP \+=,(SWAP|STORE_[DG])"
)
_REPORTERS = ("print", "debug", "info", "warning")
# Instructions that only work out a value, by how their names begin.
_QUIET = tuple(
    """BINARY_OP BUILD_STRING COMPARE_OP CONVERT_VALUE FORMAT_ KW_NAMES LOAD_ NOT_TAKEN PUSH_NULL
    TO_BOOL""".split()  # noqa: SIM905
)
# Code that names one of these can reach attributes that it does not name.
_REFLECTION = frozenset(
    """getattr hasattr vars dir __dict__ __getattribute__ __getstate__ attrgetter methodcaller
    asdict astuple dumps getmembers""".split()  # noqa: SIM905
)
_SETTERS = ("setattr", "__setattr__", "vars", "__dict__")  # of attributes, without naming them
# Functions and keywords through which C code or pandas changes an argument.
_WRITERS = frozenset(
    """at copyto fill_diagonal heappop heappush heappushpop heapreplace iadd imul inplace insort
    isub next out place pop put put_along_axis putmask setattr setitem
    shuffle""".split()  # noqa: SIM905
)
# Where `out` stands in the functions that older NumPy cannot describe.
_WITHOUT_SIGNATURES = {"concatenate": 2, "dot": 2}


class Key(NamedTuple):
    """A constant subscript, as a link in a chain such as ``config["model"]["k"]``."""

    value: Hashable


Link = str | Key


class _Step(NamedTuple):
    name: str
    argument: Any
    is_jump_target: bool
    offset: int
    start: Any  # the line and column at which its expression begins


@dataclass
class _Reading:
    attributes: set[str]
    globals: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)  # with leading dots if relative
    stores: set[str] = field(default_factory=set)
    # Each link, with the subscript that follows it, if any.
    uses: set[tuple[Link, Key | None]] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)  # string constants, and keywords of calls
    writes_in_place: bool = False


def _steps(code: CodeType) -> list[_Step]:
    steps, is_target = [], False
    for each in dis.get_instructions(code):
        is_target |= each.is_jump_target
        if each.opname in ("EXTENDED_ARG", "PRECALL"):
            continue
        name, argument = _SPELLINGS.get(each.opname, each.opname), each.argval
        if name in ("BINARY_OP", "BINARY_SUBSCR"):
            name, argument = "BINARY_OP", each.argrepr or "[]"
        start = each.positions and (each.positions.lineno, each.positions.col_offset)
        steps.append(_Step(name, argument, is_target, each.offset, start))
        is_target = False
    return steps


def _straight(steps: list[_Step], *names: str) -> bool:
    """Say whether the steps begin with these. At a jump target, a value may come from elsewhere."""
    first = steps[: len(names)]
    return tuple(step.name for step in first if not step.is_jump_target) == names


def _subscript(steps: list[_Step]) -> Key | None:
    """Return the key if the steps begin with ``["key"]`` or ``.get("key")``."""
    if _straight(steps, "LOAD_CONST", "BINARY_OP") and steps[1].argument == "[]":
        key = steps[0].argument
    elif _straight(steps, "LOAD_ATTR", "LOAD_CONST") and steps[0].argument == "get":
        key = steps[1].argument if _ends_call(steps[2:], 1) else None
    else:
        return None
    return Key(key) if type(key) is str else None


def _ends_call(steps: list[_Step], given: int) -> bool:
    """Say whether the steps call with the arguments given so far, and at most a constant more."""
    if _straight(steps, "LOAD_CONST"):
        steps, given = steps[1:], given + 1
    return _straight(steps, "CALL") and steps[0].argument == given


def _probed(steps: list[_Step]) -> str | None:
    """Return the name if the steps begin with ``getattr(x, "name")`` or ``hasattr(x, "name")``."""
    if steps[0].argument not in ("getattr", "hasattr") or steps[0].name != "LOAD_GLOBAL":
        return None
    is_simple = any(_straight(steps[1:], load, "LOAD_CONST") for load in (*_LOADS, "LOAD_FAST"))
    return steps[2].argument if is_simple and _ends_call(steps[3:], 2) else None


def _is_tally(following: list[_Step]) -> bool:
    """Say whether what was just loaded is only logged to, as in ``n += 1`` or ``log.append(x)``.

    Guarding that would have each signature's trace undo all the others.
    """
    if not following or following[0].name not in ("LOAD_ATTR", "LOAD_CONST"):
        return False
    return bool(_TALLY.match("".join(f"{step.name} {step.argument}," for step in following)))


def _is_only_reported(steps: list[_Step], i: int) -> bool:
    """Say whether a load only feeds a report, as in ``if n % 1000 == 0: print(n)``."""
    end = _end_of_quiet(steps, i)
    if not steps[end].name.startswith("POP_JUMP_"):
        return _is_report(steps, end)
    call = _end_of_quiet(steps, end + 1)
    return _is_report(steps, call) and steps[call + 2].offset == steps[end].argument


def _end_of_quiet(steps: list[_Step], i: int) -> int:
    while steps[i].name.startswith(_QUIET):
        i += 1
    return i


def _is_report(steps: list[_Step], i: int) -> bool:
    """Say whether a step ends a statement that prints or logs."""
    if steps[i].name not in ("CALL", "CALL_KW") or steps[i + 1].name != "POP_TOP":
        return False
    callee = [each for each in steps[:i] if each.name in _LOADS and each.start == steps[i].start]
    return bool(callee) and callee[-1].argument in _REPORTERS


@functools.lru_cache(4096)
def _read(code: CodeType, trusts_reports: bool) -> _Reading:
    reading, steps = _Reading({code.co_name}), _steps(code)
    tallies = set()
    for constant in code.co_consts:
        items = constant if isinstance(constant, tuple) else [constant]
        reading.texts.update(item for item in items if isinstance(item, str))
    for i, (name, argument, *_) in enumerate(steps):
        following = steps[i + 1 : i + 8]
        if name in _LOADS and _is_tally(following):
            reading.stores.add(argument)
            tallies.add(argument)
            continue
        if (
            trusts_reports
            and name in _LOADS
            and argument in tallies
            and _is_only_reported(steps, i)
        ):
            continue
        if name in _LOADS:
            if name == "LOAD_GLOBAL":
                reading.globals.add(argument)
            elif name == "LOAD_ATTR":
                reading.attributes.add(argument)
            if probed := _probed(steps[i : i + 5]):
                reading.attributes.add(probed)
                reading.uses |= {(probed, None), ("AttributeError", None)}
            else:
                reading.uses.add((argument, _subscript(following)))
        elif name == "IMPORT_NAME":
            reading.modules.add("." * steps[i - 2].argument + argument)
        elif name == "MATCH_CLASS":
            reading.uses.add(("getattr", None))
        elif name in ("STORE_GLOBAL", "STORE_ATTR") or (
            name == "STORE_DEREF" and argument in code.co_freevars
        ):
            reading.stores.add(argument)
        elif name == "STORE_SUBSCR" or (name == "BINARY_OP" and argument.endswith("=")):
            reading.writes_in_place |= not _ends_tally(steps, i)
        if key := _subscript(steps[i : i + 4]):
            reading.uses.add((key, _subscript(following[1:]) if name == "LOAD_CONST" else None))
    # A call whose result is dropped is made for its effect, as in ``np.add(a, 1, a)``.
    dropped = sum(a.name.startswith("CALL") and b.name == "POP_TOP" for a, b in pairwise(steps))
    harmless = sum(step.name in _LOADS and step.argument in ("append", "print") for step in steps)
    reading.writes_in_place |= dropped > harmless or _may_pass_out(steps)
    return reading


def _may_pass_out(steps: list[_Step]) -> bool:
    """Say whether NumPy may be given an `out` by position, as in ``v = np.add(v, 1, v)``."""
    room: dict[Any, float] = {}  # for arguments before `out`, by where each call would begin
    for before, step in pairwise(steps):
        if step.name in ("LOAD_GLOBAL", "LOAD_ATTR"):
            if room.pop(step.start, math.inf) < math.inf:
                return True  # one of a ufunc's methods
            is_method = step.name == "LOAD_ATTR" and before.argument not in ("np", "numpy")
            room[step.start] = _position_of_out(step.argument, is_method)
        elif step.name in ("CALL", "CALL_KW") and step.argument > room.pop(step.start, math.inf):
            return True
    return min(room.values(), default=math.inf) < math.inf  # passed on, or called with a star


def _position_of_out(name: str, is_method: bool) -> float:
    """Return how many arguments come before `out`, in NumPy's function or method of this name."""
    if is_method and hasattr(np.ndarray, name):
        return _position_of_out(name, False) - 1
    function: Any = vars(np).get(name) or getattr(sys.modules.get("scipy.special"), name, None)
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        return list(inspect.signature(function).parameters).index("out")
    except (TypeError, ValueError):
        return _WITHOUT_SIGNATURES.get(name, math.inf)


def _ends_tally(steps: list[_Step], i: int) -> bool:
    """Say whether a write belongs to a tally, which is then noted as a store to its name."""
    return any(
        steps[start].name in _LOADS and _is_tally(steps[start + 1 : start + 8])
        for start in ((i - 9,) if steps[i].name == "STORE_SUBSCR" else (i - 2, i - 6))
        if start >= 0 and steps[start + 1].name == "LOAD_CONST"
    )


class Names:
    """What a body of code names. Attributes are pooled, since objects travel between functions."""

    def __init__(self, ran: Sequence[tuple[CodeType, dict[str, Any]]]) -> None:
        self.attributes = {"__wrapped__"}
        self.modules: set[str] = set()
        self.texts: set[str] = set()
        self.stores: set[str] = set()
        self.writes_in_place = False
        self._subscripts: dict[Link, set[Key | None]] = defaultdict(set)
        # The user's own function of such a name may do more than report.
        self._trusts_reports = all(code.co_name not in _REPORTERS for code, _ in ran)
        for code, space in ran:
            reading, package = _read(code, self._trusts_reports), space.get("__package__")
            self.attributes |= reading.attributes
            self.texts |= reading.texts
            self.stores |= reading.stores
            self.writes_in_place |= reading.writes_in_place
            for name in reading.modules:
                with contextlib.suppress(ImportError):
                    self.modules.add(importlib.util.resolve_name(name, package))
            for link, key in reading.uses:
                self._subscripts[link].add(key)
        if "format" in self:  # as in "{0.rate}".format(config)
            self.attributes.update(re.findall(r"\.(\w+)", " ".join(self.texts)))
        self.reflects = not _REFLECTION.isdisjoint(self._subscripts)
        self.probes = self.reflects or "AttributeError" in self  # for attributes that are absent
        self.writes_in_place |= not _WRITERS.isdisjoint([*self._subscripts, *self.texts])
        if self.writes_in_place and any(name in self for name in _SETTERS):
            self.stores |= self.attributes | self.texts

    def __contains__(self, link: Link) -> bool:
        return link in self._subscripts

    def globals_of(self, code: CodeType) -> set[str]:
        """Return the global names that one piece of code reads."""
        return _read(code, self._trusts_reports).globals

    def keys_after(self, link: Link | None) -> list[Key] | None:
        """Return the subscripts that follow a link, or None if it is ever used in another way."""
        keys = self._subscripts.get(link) if link is not None and not self.reflects else None
        return None if not keys or None in keys else [key for key in keys if key]
