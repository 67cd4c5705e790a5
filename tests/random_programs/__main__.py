"""Check a range of seeds, or print one program."""

import argparse
import collections
import contextlib
import sys
import time

from tests.back_ends import generating, interpreting
from tests.random_programs import check, random_program

BACK_ENDS = {"chosen": contextlib.nullcontext, "generated": generating, "interpreted": interpreting}

parser = argparse.ArgumentParser(prog="python -m tests.random_programs", description=__doc__)
parser.add_argument("first", type=int, help="the first seed")
parser.add_argument("count", type=int, nargs="?", help="if left out, print the first program")
parser.add_argument("--loops", choices=BACK_ENDS, default="chosen", help="how loops are to run")
options = parser.parse_args()
if options.count is None:
    print(random_program(options.first).script())
    sys.exit()

counts = collections.Counter(failed=0)
for seed in range(options.first, options.first + options.count):
    try:
        with BACK_ENDS[options.loops]():
            counts[check(random_program(seed)).value] += 1
    except Exception as error:
        counts["failed"] += 1
        print(f"{seed}: {type(error).__name__}: {error}".splitlines()[0], flush=True)
tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
print(f"{options.count} programs in {time.process_time():.0f} s of CPU: {tally}")
sys.exit(counts["failed"] > 0)
