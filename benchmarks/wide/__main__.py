"""Time every public feature beside its peers, and list them worst first."""

import re
import sys

from benchmarks.running import Session, parser_for, sweep
from benchmarks.wide import ROWS

NOTICEABLE = 20e-6  # above this, no call should be slower than NumPy's


def main() -> int:
    options = parser_for("benchmarks.wide", __doc__, seconds=0.015).parse_args()
    rows = [row for row in ROWS if re.search(options.pattern, row.name)]
    with Session(["benchmarks.wide"], options) as session:
        sweep(session, rows)
    pairs = [
        (results[way].get("seconds", 0), results["NumPy"].get("seconds", 0))
        for row in rows
        if "NumPy" in (results := session.results[row.name])
        for way in row.ours
        if way in results
    ]
    ratios = [theirs / ours for ours, theirs in pairs if ours > NOTICEABLE]
    behind = [sum(ratio < bound for ratio in ratios) for bound in (1, 0.9)]
    print(f"\nOf {len(ratios)} calls above 20 µs, {behind[0]} are slower than NumPy's,", end=" ")
    print(f"and {behind[1]} are below 0.9x")
    return session.failed


if __name__ == "__main__":
    sys.exit(main())
