"""Where a program's time goes: by step, by kernel and by the user's line."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ccvnn.compiler.program import (
    Generated,
    HostCall,
    Instruction,
    Item,
    Program,
    Step,
    inner,
    walk,
)
from ccvnn.compiler.report import MACHINE_CODE, kernel_name, title
from ccvnn.graph import Source

SMALLEST_SHARE = 0.005  # of the time, below which nothing gets a line of its own


class Share(NamedTuple):
    """The time spent in one kernel or routine, and the lines that it computes."""

    name: str
    seconds: float
    sources: list[Source | None]


@dataclass(frozen=True)
class Profile:
    """The time of one call. Print it to see the tables.

    Attributes
    ----------
    seconds : float
        The time of a call, without the clock being read after each kernel.
    steps : list of (str, float)
        Each step at the top of the program, with its share of the time.
    kernels, lines : dict of str to float
        The share of each kernel, and of each of the user's lines, in the work of all threads.
        A derivative counts towards the line that it is the derivative of. Kernels that
        run as one chain are listed together, and their lines share its time evenly, as do the
        lines of a loop that runs as machine code.
    """

    seconds: float
    steps: list[tuple[str, float]]
    kernels: dict[str, float]
    lines: dict[str, float]

    def __str__(self) -> str:
        scale, unit = (1e6, "µs") if self.seconds < 1e-3 else (1e3, "ms")
        tables = [
            f"{self.seconds * scale:,.1f} {unit} a call",
            *_table("By step", self.steps),
            *_table("By kernel", self.kernels.items()),
            *_table("By line", self.lines.items()),
        ]
        return "\n".join(tables)

    __repr__ = __str__


def _table(heading: str, rows: Iterable[tuple[str, float]]) -> Iterator[str]:
    yield f"\n{heading}"
    yield from (f"{share:7.1%}  {name}" for name, share in rows if share >= SMALLEST_SHARE)


def summarize(
    program: Program, seconds: float, origins: Sequence[Item], times: Sequence[float]
) -> Profile:
    """Return the profile, given the time that all threads together spent in each of `origins`."""
    spent: dict[int, float] = defaultdict(float)
    for item, time in zip(origins, times, strict=True):
        spent[id(item)] += time

    def total(item: Item) -> float:
        return spent[id(item)] or sum(map(total, inner(item)))

    def shares(step: Step) -> Iterator[Share]:
        for item in walk([step]):
            if isinstance(item, Generated):
                own = spent[id(item)] - sum(map(total, item.items))
                yield Share(MACHINE_CODE, max(0, own), list(_uncalled(item.items, spent)))
            elif isinstance(item, HostCall):
                yield Share(title(item), spent[id(item)], [item.source])
            elif isinstance(item, Instruction):
                yield Share(kernel_name(item), spent[id(item)], [x.source for x in item.statements])

    steps = []
    kernels: dict[str, float] = defaultdict(float)
    lines: dict[str, float] = defaultdict(float)
    for step in program.steps:
        own: dict[str, float] = defaultdict(float)
        for name, time, sources in shares(step):
            if time:
                own[name] += time
                kernels[name] += time
                for source in sources:
                    lines[str(source or "moving data between steps")] += time / len(sources)
        heading = title(step)
        if isinstance(step, Generated):
            heading += f" for a {title(step.items[0])}"
        chief = ", ".join([name for name, _ in _ranked(own) if name not in heading][:3])
        steps.append((f"{heading}: {chief}" if chief else heading, total(step)))
    by_kernel, by_line = (dict(_shares(_ranked(each))) for each in (kernels, lines))
    return Profile(seconds, _shares(steps), by_kernel, by_line)


def _uncalled(items: Iterable[Item], spent: dict[int, float]) -> Iterator[Source | None]:
    """Yield the line of each statement that machine code does not hand to the interpreter."""
    for item in items:
        if not spent[id(item)]:
            yield from [x.source for x in item.statements] if isinstance(item, Instruction) else ()
            yield from _uncalled(inner(item), spent)


def _shares(rows: Iterable[tuple[str, float]]) -> list[tuple[str, float]]:
    rows = list(rows)
    total = sum(time for _, time in rows) or 1
    return [(name, time / total) for name, time in rows]


def _ranked(times: dict[str, float]) -> list[tuple[str, float]]:
    return sorted(times.items(), key=lambda pair: -pair[1])
