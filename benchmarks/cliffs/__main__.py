"""Sweep sizes and kinds of work against the fastest peer, and list the cells worst first."""

import re
import sys
from pathlib import Path

from benchmarks.cliffs import FAMILIES, ROWS
from benchmarks.running import Session, parser_for, sweep


def main() -> int:
    parser = parser_for("benchmarks.cliffs", __doc__, seconds=0.03)
    parser.add_argument("--draw", type=Path, metavar="PNG", help="draw the ratios as a heat map")
    options = parser.parse_args()
    with Session(["benchmarks.cliffs"], options) as session:
        ratios = sweep(session, [row for row in ROWS if re.search(options.pattern, row.name)])
    print(f"\n{sum(ratio < 0.9 for ratio in ratios.values())} of {len(ratios)} are below 0.9x")
    if options.draw:
        from benchmarks.cliffs.heat_map import draw

        draw(FAMILIES, ratios, options.draw)
    return session.failed


if __name__ == "__main__":
    sys.exit(main())
