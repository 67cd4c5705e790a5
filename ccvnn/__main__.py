"""`python -m ccvnn` is the `ccvnn` command."""

import sys

from ccvnn.cli import main

if __name__ == "__main__":
    sys.exit(main())
