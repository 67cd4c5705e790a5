"""What a compiled function keeps between calls, and the warning when keeping does not help."""

import os
import sys
import threading
import warnings
from collections import Counter
from types import FrameType
from typing import Any

from ccvnn.graph import postorder
from ccvnn.trace import Argument, Recording
from ccvnn.trace._tree import Static, flatten, unflatten
from ccvnn.trace.user_code import is_library_file
from ccvnn.transforms._dispatch import Compiled

MAX_BYTES = 2**27  # for each function; the oldest program is dropped
PROGRAM_BYTES, NODE_BYTES = 2**16, 2**10  # estimates of what a program and its trace hold
PATIENCE = 24  # traces in a row for one cause, before the warning
RARELY = 1000  # a trace after this many calls costs little beside them

Signature = tuple[tuple[Any, ...], tuple[Argument | None, ...]]

_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Cache:
    """A function's programs by layout, and its recordings by signature."""

    def __init__(self, programs: dict[Any, Compiled]) -> None:
        self.recordings: dict[Signature, Recording] = {}
        self._programs = programs
        self._entries: dict[Any, tuple[Signature, int]] = {}  # with each program's bytes
        self._users: Counter[Signature] = Counter()
        self._bytes = 0
        self._has_dropped = self._has_warned = False
        self._latest: Signature | None = None
        self._cause: str | None = None
        self._streak = self._calls = 0

    def keep(self, key: Any, signature: Signature, compiled: Compiled) -> None:
        """Keep a program and its recording, and drop the oldest if they take too much."""
        nodes = len(postorder(compiled.recording.graph.outputs))
        size = PROGRAM_BYTES + NODE_BYTES * nodes + 2 * compiled.executable.program.constant_bytes
        with _lock:
            self._users[signature] += 1
            if key in self._entries:
                self._forget(key)
            self._programs[key], self.recordings[signature] = compiled, compiled.recording
            self._entries[key] = signature, size
            self._bytes, self._latest = self._bytes + size, signature
            while self._bytes > MAX_BYTES and len(self._entries) > 1:
                oldest = next(iter(self._entries))
                self._forget(oldest)
                self._programs.pop(oldest, None)
                self._has_dropped = True

    def _forget(self, key: Any) -> None:
        signature, size = self._entries.pop(key)
        self._bytes -= size
        self._users[signature] -= 1
        if not self._users[signature]:
            del self._users[signature], self.recordings[signature]

    def count_trace(self, function: Any, cause: str | None, calls: int) -> None:
        """Warn, once, if traces keep coming for one cause."""
        goes_on = cause is not None and cause == self._cause and calls - self._calls < RARELY
        self._streak = self._streak + 1 if goes_on else 1
        self._cause, self._calls = cause, calls
        if self._streak >= PATIENCE and not self._has_warned:
            self._has_warned = True
            message = f"{function!r} keeps being traced again, because {cause}"
            warnings.warn(message, RuntimeWarning, stacklevel=_depth_of_user())

    def cause_of_trace(self, signature: Signature) -> str | None:
        """Say what has changed, if it is something that the user could keep from changing."""
        if previous := self.recordings.get(signature):
            name = previous.guards.changed()
            return name and f"`{name}`, which it captured, keeps changing. Pass it as an argument"
        if self._latest is None:
            return None
        (structure, leaves), (old_structure, old_leaves) = signature, self._latest
        if leaves == old_leaves and len(structure) == len(old_structure):
            return _changed_argument(structure, old_structure)
        if self._has_dropped:
            return "its arguments take more shapes than can be kept. Pad them to fewer"
        return None


def _changed_argument(structure: tuple[Any, ...], old: tuple[Any, ...]) -> str | None:
    """Name the first argument in which two calls' structures differ."""
    (args, kwargs), (old_args, old_kwargs) = map(_outlined, (structure, old))
    now, then = dict(enumerate(args)) | kwargs, dict(enumerate(old_args)) | old_kwargs
    for where, value in now.items():
        if flatten(Static(value))[1] != flatten(Static(then.get(where)))[1]:
            return (
                f"argument {where!r} is fixed in the trace and keeps changing. Pass what it "
                "selects, such as a batch, or use it only where a traced number serves"
            )
    return None


def _outlined(structure: tuple[Any, ...]) -> Any:
    """Return a call's arguments with None for each leaf."""
    return unflatten(structure, [None] * len(structure))


def _depth_of_user() -> int:
    """Return the `stacklevel` at which our caller's warning names the user's line."""
    frame: FrameType | None = sys._getframe(1)
    depth = 1
    while frame and is_library_file(frame.f_code.co_filename):
        frame, depth = frame.f_back, depth + 1
    return depth
