"""Time each contender in a process of its own, check that they agree, and print the ratios."""

import re
import sys

from benchmarks import (
    bundles,
    elementwise,
    encoder,
    files,
    fused,
    limits,
    loops,
    models,
    startup,
    training,
)
from benchmarks.harness import Row, Sweep, geometric_mean
from benchmarks.running import Session, comparisons, parser_for, print_cells, print_heading
from benchmarks.simulations import rows as simulations

MODULES = elementwise, files, fused, training, loops, simulations, models, startup, bundles, encoder
ROWS = {row.name: row for module in MODULES for row in module.ROWS}
TRAINING = [row.name for row in (*training.ROWS, *loops.ROWS) if row.checked_units > 1]
ODD_SIZE = re.compile(
    r"\b(37|3,001|60 MB|31,013|59 rows|601|7,919|31 x 31|length 53|length 47|877|83|61,337|7-45-3"
    r"|389|79,193)\b"
)
ODD_ROWS = {*filter(ODD_SIZE.search, ROWS), *[row.name for row in simulations.ODD_ROWS]}


def _times(ratio: float | None) -> str:
    return f"{ratio:g}x" if ratio else ""


def report_sweep(session: Session, sweep: Sweep) -> None:
    cells = {row.name: session.run(row, session.options.seconds / 100) for row in sweep.rows}
    if all(len(cells[row.name]) == len(row.ours | row.peers) for row in sweep.rows):
        (through,) = sweep.rows[0].ours
        for what, ratio, target in sweep.summary(cells):
            name = f"{sweep.name}: {what}"
            print_cells(name, through, "", "", f"{ratio:.2f}x", _times(target), "")


def report(session: Session, row: Row, machine: limits.Machine) -> float | None:
    """Print a row of the table, and return the ratio of the slowest of our ways."""
    times = session.run(row, session.options.seconds, count=True)
    found = comparisons(row, times)
    for _, cells in found:
        work = session.results[row.name][cells[1]]["work"]
        print_cells(*cells, _times(row.target), machine.share(work, times[cells[1]]))
    return min((ratio for ratio, _ in found if ratio), default=None)


def main() -> int:
    parser = parser_for("benchmarks", __doc__, seconds=0.45)
    parser.add_argument("--training", action="store_true", help="run only the training steps")
    parser.add_argument("--main-sizes", action="store_true", help="leave out the odd sizes")
    options = parser.parse_args()
    names = [name for name in ROWS if re.search(options.pattern, name)]
    names = [name for name in names if name in TRAINING or not options.training]
    names = [name for name in names if not (options.main_sizes and name in ODD_ROWS)]
    ratios = {}
    with Session(["benchmarks.__main__", "benchmarks.limits"], options) as session:
        machine = limits.Machine(session)
        if not options.alone:
            print(machine, end="\n\n")
        print_heading("Target", "Share of the limit")
        for row in (ROWS[name] for name in names):
            if isinstance(row, Sweep):
                report_sweep(session, row)
            else:
                ratios[row.name] = report(session, row, machine)
            session.dismiss()
    if trained := [ratios[name] for name in TRAINING if ratios.get(name)]:
        what = f"the {len(trained)} training rows, each by the slowest of our ways"
        print(f"\nGeometric mean of {what}: {geometric_mean(trained):.2f}x")
    for what, target, members in simulations.MEANS:
        if found := [ratios[name] for name in members if ratios.get(name)]:
            mean = f"{geometric_mean(found):.2f}x, against a target of {_times(target)}"
            print(f"\nGeometric mean of {len(found)} rows of {what}: {mean}")
    return session.failed


if __name__ == "__main__":
    sys.exit(main())
