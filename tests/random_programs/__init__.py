"""Seeded random programs, which nest every transform and use one value in several roles.

``python -m tests.random_programs FIRST COUNT`` checks a range of seeds against NumPy, and
``python -m tests.random_programs SEED`` prints one as a script.
"""

from tests.random_programs.checking import Verdict, check, function_and_arguments
from tests.random_programs.statements import random_program

__all__ = ["Verdict", "check", "function_and_arguments", "random_program"]
