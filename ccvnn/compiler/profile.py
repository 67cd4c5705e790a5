"""Where a program's time goes: by step, by kernel and by the user's line."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ccvnn.compiler.program import HostCall, Instruction, Program, Step, inner, walk
from ccvnn.compiler.report import kernel_name, title

SMALLEST_SHARE = 0.005  # of the time, below which nothing gets a line of its own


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
        run as one chain are listed together, and their lines share its time evenly.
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
    program: Program, seconds: float, origins: Sequence[Step | Instruction], times: Sequence[float]
) -> Profile:
    """Return the profile, given the time that all threads together spent in each of `origins`."""
    spent: dict[int, float] = defaultdict(float)
    kernels: dict[str, float] = defaultdict(float)
    lines: dict[str, float] = defaultdict(float)
    for item, time in zip(origins, times, strict=True):
        spent[id(item)] += time
        if isinstance(item, Instruction | HostCall):
            name = title(item) if isinstance(item, HostCall) else kernel_name(item)
            kernels[name] += time
            members = item.statements if isinstance(item, Instruction) else [item]
            for each in members:
                lines[str(each.source or "moving data between steps")] += time / len(members)

    def described(step: Step) -> tuple[str, float]:
        own: dict[str, float] = defaultdict(float)
        for each in walk([step]):
            if isinstance(each, Instruction):
                own[kernel_name(each)] += spent[id(each)]
        chief = ", ".join(name for name, _ in _ranked(own)[:3])
        time = spent.get(id(step)) or sum(spent[id(each)] for each in inner(step))
        return f"{title(step)}: {chief}" if chief else title(step), time

    steps = _shares(map(described, program.steps))
    return Profile(seconds, steps, *[dict(_shares(_ranked(each))) for each in (kernels, lines)])


def _shares(rows: Iterable[tuple[str, float]]) -> list[tuple[str, float]]:
    rows = list(rows)
    total = sum(time for _, time in rows) or 1
    return [(name, time / total) for name, time in rows]


def _ranked(times: dict[str, float]) -> list[tuple[str, float]]:
    return sorted(times.items(), key=lambda pair: -pair[1])
