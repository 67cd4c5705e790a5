"""Scripts that need a process of their own."""

import os
import subprocess
import sys
import textwrap


def run_script(*parts, **environment):
    """Return the words that a script prints."""
    prelude = "import os, signal, sys, threading, time\nimport numpy as np\n"
    command = [sys.executable, "-c", prelude + "\n".join(map(textwrap.dedent, parts))]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
