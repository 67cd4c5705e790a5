"""One table of cases, which tests/test_cases.py drives through every check."""

from tests.cases import arranging, basics, control, elementwise, numerics

CASES = [*basics.CASES, *elementwise.CASES, *arranging.CASES, *numerics.CASES, *control.CASES]
