"""Watch a function while it is traced, for calls that read what no guard can check."""

import sys
from types import BuiltinFunctionType, CodeType, FrameType, ModuleType
from typing import Any

from ccvnn.trace._watcher import Effect, Hook
from ccvnn.trace.context import Trace
from ccvnn.trace.tensors import TORCH_READERS, only_reads
from ccvnn.trace.user_code import is_library_code, is_our_file

# What C functions from these packages return follows from their arguments, which are guarded.
# Random generators and context variables have checks of their own.
_PURE_PACKAGES = frozenset(
    """abc array bisect blake2 builtins cmath codecs collections contextvars ccvnn datetime decimal
    functools hashlib heapq itertools json math ml_dtypes numpy operator pandas pickle random re
    scipy sre statistics string struct typing unicodedata warnings weakref
    xxhash""".split()  # noqa: SIM905
)
_EXCEPTIONS = frozenset(
    ("open", "input", "fromfile", "now", "today", "utcnow", "getcontext", "localcontext")
)
_PURE_ELSEWHERE = {
    "sys": (
        "_getframe",
        "_getframemodulename",
        "exc_info",
        "exception",
        "getrecursionlimit",
        "getrefcount",
        "intern",
    ),
    "gc": ("collect", "disable", "enable", "isenabled"),
    "torch": TORCH_READERS,
    "posix": ("fspath",),
    "thread": ("acquire", "release", "__enter__", "__exit__", "get_ident"),
}
_MUTATORS = frozenset(
    """add append appendleft clear difference_update discard extend extendleft fill insert
    intersection_update move_to_end partition pop popitem popleft put remove resize reverse rotate
    set setdefault sort update __delitem__ __setitem__""".split()  # noqa: SIM905
)
_OUR_FILE_READERS = ("ccvnn.store", "ccvnn.exchange")
# Python functions that only import or report, whatever they read on the way.
_SKIPPED = frozenset(
    [
        ("importlib._bootstrap", "_find_and_load"),
        ("ipykernel.iostream", "flush"),
        ("ipykernel.iostream", "write"),
        ("logging", "_log"),
        ("logging", "isEnabledFor"),
        ("warnings", "_showwarnmsg"),
        ("_py_warnings", "_showwarnmsg"),
    ]
)


class Watcher(Hook):
    """Collects the code that runs in a block, and the first call whose result may differ later."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace
        self._unknown_call: str | None = None
        self.unknown_in_body = False  # of a loop, a branch or a mapped function

    def doubt(self) -> str | None:
        """Say why the block might do something else if it ran again, if it might."""
        if self.was_blind:
            return "a debugger or a profiler hid what it read"
        if self._unknown_call:
            return f"it calls {self._unknown_call}, whose result cannot be checked"
        return None

    @staticmethod
    def skips(code: CodeType, namespace: dict[str, Any]) -> bool:
        """Say whether a Python function, and all that it calls, is left unwatched."""
        place = namespace.get("__name__"), code.co_name
        return place in _SKIPPED or only_reads(*place)

    @staticmethod
    def effect_of(function: BuiltinFunctionType) -> Effect:
        """Say what a C function does besides computing."""
        name, package = function.__name__, _module_of(function).partition(".")[0].lstrip("_")
        if function is print or (package == "io" and name in ("write", "flush")):
            return Effect.OUTPUT
        if package in _PURE_PACKAGES and name not in _EXCEPTIONS:
            return Effect.MUTATES if name in _MUTATORS else Effect.PURE
        return Effect.PURE if name in _PURE_ELSEWHERE.get(package, ()) else Effect.UNKNOWN

    def note_unknown(self, function: BuiltinFunctionType, frame: FrameType | None) -> None:
        """Note a call of unknown effect, unless it was made on our own behalf."""
        reads_a_file = False
        while frame and is_library_code(frame.f_code, frame.f_globals):
            if not reads_a_file and is_our_file(frame.f_code.co_filename):
                reads_a_file = frame.f_globals["__name__"].startswith(_OUR_FILE_READERS)
                if not reads_a_file:
                    return
            frame = frame.f_back
        self.unknown_in_body |= self._trace.is_in_body()
        if frame and self._unknown_call is None:
            place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            self._unknown_call = f"{_module_of(function)}.{function.__name__} (from {place})"


def _module_of(function: BuiltinFunctionType) -> str:
    """Return the module that defines a C function, or the class whose method it is."""
    owner = function.__self__
    if isinstance(owner, ModuleType):
        return owner.__name__
    if function.__module__ in sys.modules:
        return function.__module__
    classes = (*owner.__mro__, *type(owner).__mro__) if isinstance(owner, type) else ()
    for kind in reversed(classes or type(owner).__mro__):
        if function.__name__ in vars(kind):
            return str(kind.__module__)
    return function.__module__ or "an extension"
