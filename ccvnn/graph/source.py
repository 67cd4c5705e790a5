"""The line of the user's program that a node stands for."""

import linecache
from contextvars import ContextVar
from typing import NamedTuple


class Source(NamedTuple):
    """A line in a file."""

    file: str
    line: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f": {text}" if text else "")


# New nodes take this. The tracer sets it to the user's line; a transform or a pass sets it to the
# source of the node that it is working on.
current_source: ContextVar[Source | None] = ContextVar("current_source", default=None)
