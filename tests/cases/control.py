"""Control flow. Outside a trace it compiles itself, so `test_control.py` has the references."""

import numpy as np

import ccvnn
from tests.cases.table import case, real


def halve(x):
    return ccvnn.while_loop(
        lambda x: np.any(np.abs(x) > 0.3) & np.isfinite(x).all(), lambda x: x / 2, x
    )


CASES = [
    case("cond", lambda x: ccvnn.cond(x.sum() > 0, np.sin, np.square, x), real(3, 2)),
    case(
        "scan", lambda x: ccvnn.scan(lambda s, y: (s * y, s), x.sum(0), x, reverse=True), real(4, 3)
    ),
    case("while_loop", halve, real(3, 2)),
    case("checkpoint", lambda x: ccvnn.checkpoint(np.tanh)(x * x), real(3, 2)),
]
