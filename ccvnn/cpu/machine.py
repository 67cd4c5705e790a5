"""The sizes of this processor that plans depend on."""

from pathlib import Path
from typing import NamedTuple

from ccvnn.cpu import library

# Always the first CPU's, so that plans and their bits are the same on any core of a mixed chip.
CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


class Machine(NamedTuple):
    """A processor. The default caches are for systems that do not say."""

    vector_bytes: int
    l1_bytes: int = 32 << 10
    l2_bytes: int = 1 << 20


def this_machine() -> Machine:
    """Return the processor that runs this process."""
    sizes = {}
    for path in CACHES.glob("index*/size"):
        level, kind = (path.with_name(name).read_text().strip() for name in ("level", "type"))
        if level in ("1", "2") and kind != "Instruction":
            sizes[f"l{level}_bytes"] = int(path.read_text().strip().removesuffix("K")) << 10
    return Machine(library.vector_bytes, **sizes)
