"""List, verify, compare and convert tensor files, bundles, .npz archives and safetensors files."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from ccvnn.cli.convert import convert
from ccvnn.cli.reports import diff, ls, verify


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "ccvnn",
        description=__doc__,
        epilog="A file that is no bundle, and ends in neither .npz nor .safetensors, is a tensor"
        " file. The exit status is 0 for success, 1 for faults or differences found, and 2 for an"
        " error.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    files = {
        ls: ["file"],
        verify: ["file"],
        diff: ["first", "second"],
        convert: ["source", "target"],
    }
    parsers = {}
    for run, names in files.items():
        summary = (run.__doc__ or "").split("\n")[0]
        parsers[run] = commands.add_parser(run.__name__, help=summary, description=summary)
        parsers[run].set_defaults(run=run)
        for name in names:
            parsers[run].add_argument(name, type=Path)
    parsers[diff].add_argument("--rtol", type=float, default=0.0, help="relative tolerance")
    parsers[diff].add_argument("--atol", type=float, default=0.0, help="absolute tolerance")
    parsers[convert].add_argument(
        "--codec",
        help="encode afresh: plain, zip, fpzip, ezm7, q4p to q8p, qx4 to qx8, i8x, or several to"
        " try in turn (q8p+ezm7). Without this, rows keep the codecs that they have.",
    )
    parsers[convert].add_argument("--force", action="store_true", help="replace the target")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = vars(_parser().parse_args(arguments))
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so as to clean up
    try:
        status: int = options.pop("run")(**options)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (OSError, ValueError, TypeError, ImportError, MemoryError) as error:
        print(f"ccvnn: {error}", file=sys.stderr)
        return 2
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
