"""The ops that models are made of."""

import numpy as np

from ccvnn import primitives as p
from ccvnn.primitives.windows import Slide, unfold
from ccvnn.trace import Symbol, wrap
from tests.cases.table import (
    INDICES,
    added_at,
    assigned,
    case,
    deprecated,
    positive,
    primitive,
    real,
)

NOT_KERNELS = ("float16", "int8", "bool")  # a bare primitive promotes nothing


def triples(x):
    """Every other window of three, whose gradient is a fold."""
    if isinstance(x, Symbol):
        return wrap(unfold(x.node, 1, [Slide(3, 2, 1)]))
    return np.lib.stride_tricks.sliding_window_view(x, 3, 1)[:, ::2]


CASES = [
    *[
        case(f.__name__, f, real(3, 17))
        for f in (np.negative, np.positive, np.square, np.abs, np.sign, np.exp, np.sin, np.cos)
    ],
    case("tanh", np.tanh, real(65)),
    case("softplus", primitive(p.softplus), real(33), skips=NOT_KERNELS),
    case("unfold", triples, real(2, 9)),
    case("log", np.log, positive(31)),
    case("sqrt", np.sqrt, positive(33)),
    case("relu", primitive(p.relu), real(33), skips=NOT_KERNELS),
    case("sigmoid", primitive(p.sigmoid), real(33), skips=NOT_KERNELS),
    *[
        case(f"{f.__name__} {a} {b}", f, real(*a), positive(*b))
        for f in (np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum)
        for a, b in [((4, 17), (4, 17)), ((5, 1), (19,)), ((), (15,)), ((2, 3, 4), ())]
    ],
    case("power", np.power, positive(4, 5), real(5)),
    *[case(f"power {k}", lambda x, k=k: x**k, positive(9)) for k in (0, 1, 2, 3, 4, 0.5, -1, 2.5)],
    case("number to a power", lambda x: 2**x, real(9)),
    *[
        case(f.__name__, f, real(4, 5), real(5))
        for f in (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
    ],
    case("logic", lambda x: np.logical_or(np.logical_and(x, x > 1), np.logical_not(x)), real(9)),
    case("where", lambda c, a, b: np.where(c > 0, a * a, b), real(4, 1), real(4, 19), real(19)),
    case("where on numbers", lambda x: np.where(x > 0, 1.0, x) + np.where(x, 2, 3), real(9)),
    case("astype", lambda x: (x.astype(int), x.astype(bool), x.astype(float) ** 2), real(40)),
    case("ones_like", lambda x: np.ones_like(x) + np.zeros_like(x, shape=(2, 1)) * x, real(3)),
    *[
        case(f"{f.__name__} {axis}", lambda x, f=f, a=axis: f(x * x, axis=a), real(3, 18, 5))
        for f in (np.sum, np.mean, np.max, np.min)
        for axis in (None, 0, 1, -1, (0, 2), ())
    ],
    case("keepdims", lambda x: x / x.sum(1, keepdims=True), positive(4, 6)),
    case("sum of bools", lambda x: (x > 0).sum(0), real(40, 3)),
    *[
        case(f"matmul {a} {b}", np.matmul, real(*a), real(*b))
        for a, b in [
            ((7, 5), (5, 19)),
            ((6, 6), (6, 6)),
            ((33,), (33,)),
            ((33,), (33, 5)),
            ((5, 33), (33,)),
            ((9, 1), (1, 9)),
            ((3, 4, 5), (5, 2)),
            ((2, 1, 4, 5), (3, 5, 2)),
            ((3, 0), (0, 2)),
            ((0, 3), (3, 2)),
        ]
    ],
    case("matmul transposed", lambda a, b: a.T @ b.T, real(20, 70), real(67, 20)),
    case("matmul plus", lambda a, b, c: a @ b + c, real(9, 4), real(4, 21), real(21)),
    case("matmul of integers", lambda a, b: a @ b, INDICES, INDICES.T),
    case("dot", np.dot, real(2, 3, 4), real(4, 2)),
    case(
        "dot of stacks",
        deprecated(np.dot, lambda a, b: np.tensordot(a, b, (-1, -2))),
        real(2, 3, 4),
        real(5, 4, 2),
    ),
    case("reshape", lambda x: np.sin(x).reshape(-1, 4) * 2, real(2, 3, 4)),
    case("reshape that copies", lambda x: np.sin(x).T.reshape(6, 4, order="F").ravel(), real(3, 8)),
    case("transpose", lambda x: np.transpose(x, (2, 0, 1)) ** 2, real(2, 17, 18)),
    case("unit axes", lambda x: np.expand_dims(x, (0, 2)).squeeze(0).flatten(), real(3, 2)),
    case("broadcast_to", lambda x: np.broadcast_to(x * x, (2, 3, 4)), real(3, 1)),
    case("concatenate", lambda a, b: np.concatenate([a, b * b, a], 1), real(3, 2), real(3, 5)),
    case("stack", lambda a, b: np.stack([a, b * a], -1), real(3, 2), real(3, 2)),
    *[
        case(f"index {key}", lambda x, key=key: np.exp(x)[key], real(4, 5, 6))
        for key in [
            1,
            np.s_[-1, 2, 3],
            np.s_[1:3, ::2],
            np.s_[::-1, None, ..., -2],
            np.s_[2:2],
            np.s_[[0, 2], :, [1, 1]],
            np.s_[:, [[0], [4]], [1, -1]],
            np.s_[0, :, [1, 2]],
            np.s_[np.array([True, False, True, True])],
        ]
    ],
    case("take", lambda x, i: np.take(x * x, i, 1), real(2, 4, 3), INDICES),
    case("take_along_axis", lambda x, i: np.take_along_axis(x * x, i, 1), real(3, 4), INDICES),
    case("assign a slice", lambda x, y: assigned(x * x, np.s_[1:, ::2], y), real(3, 4), real(2)),
    case("assign at indices", lambda x, i, y: assigned(x, i, y * y), real(5), INDICES, real(3, 2)),
    case(
        "assign at an index",
        lambda x, i, y: assigned(x * x, i[0, 0], y),
        real(5, 2),
        INDICES,
        real(2),
    ),
    case("assign to itself", lambda x, i: assigned(x, i, x[i[::-1]] ** 2), real(5), INDICES),
    case("assign under a mask", lambda x, y: assigned(x * x, x > 0, y), real(3, 4), real()),
    case("add.at", lambda x, i, y: added_at(x, i, y * y), real(5, 2), INDICES, real(3, 2, 2)),
]
