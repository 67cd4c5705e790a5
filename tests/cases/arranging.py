"""Moving, joining, picking and sorting elements."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.cases.table import INDICES, assigned, case, cases, positive, real


def with_diagonal(x, y):
    x = x * x
    np.fill_diagonal(x, y)
    return x


def subtracted_at(x, key, value):
    x = x.copy()
    np.subtract.at(x, key, value)
    return x


def filled_in_a_loop(x):
    y = np.zeros_like(x)
    for i in range(len(x) - 1):
        y[i : i + 2] += np.sin(y[i - 1] + x[i])
    return y


CASES = [
    *cases((np.flip, np.flipud, np.fliplr, np.rot90, np.matrix_transpose), real(2, 3, 4)),
    *cases((np.linalg.matrix_transpose, np.unstack, np.tril, np.triu, np.ravel), real(2, 3, 4)),
    *cases((np.tril, np.triu, np.diag), real(4, 3), k=-1),
    *cases((np.diag, np.atleast_1d, np.atleast_2d, np.atleast_3d, np.squeeze, np.tril), real(3)),
    *cases((np.diagonal, np.trace), real(3, 2, 4), offset=1, axis1=2, axis2=0),
    case("diag of a vector", lambda x: np.diag(x, 2), real(3)),
    case(
        "diagonal methods", lambda x: x.diagonal(-1) * x.trace() + x.diagonal(7).sum(), real(3, 4)
    ),
    case("fill_diagonal", with_diagonal, real(3, 4), real(3)),
    *[
        case(f.__name__, lambda x, f=f: x[f(x)], real(4, 4))
        for f in (np.tril_indices_from, np.triu_indices_from, np.diag_indices_from)
    ],
    case("moveaxis", lambda x: np.moveaxis(x, (0, -1), (1, 0)), real(2, 3, 4)),
    case(
        "swapaxes",
        lambda x: np.swapaxes(x, 0, 1).swapaxes(-1, 0).mT.transpose(1, 0, 2),
        real(2, 3, 4),
    ),
    case("reshape function", lambda x: np.reshape(x, (4, -1), order="F"), real(2, 3, 4)),
    *cases((np.broadcast_arrays, np.append, np.meshgrid), real(3, 1), real(4)),
    *cases((np.meshgrid,), real(3), real(4), real(2), indexing="ij", sparse=True),
    *[
        case(f"{f.__name__} {shape}", lambda a, b, f=f: f([a, b * a]), real(*shape), real(*shape))
        for f in (np.hstack, np.vstack, np.dstack, np.column_stack)
        for shape in ((), (3,), (3, 2))
    ],
    case("block", lambda a, b: np.block([[a, b], [b.T, 1]]), real(3, 3), real(3, 1)),
    *cases((np.split, np.hsplit, np.vsplit, np.dsplit), real(4, 2, 6), indices_or_sections=2),
    *cases((np.split, np.array_split), real(2, 7), indices_or_sections=[1, 5, 9], axis=-1),
    *cases((np.array_split,), real(7), indices_or_sections=3),
    *cases((np.roll,), real(3, 4), shift=5),
    *cases((np.roll,), real(3, 4), shift=(1, -2, 3), axis=(0, 1, 1)),
    case("roll by a traced shift", lambda x, k: np.roll(x, k, 1), real(3, 4), np.array(-5)),
    *[case(f"tile {reps}", lambda x, r=reps: np.tile(x, r), real(2, 3)) for reps in (2, (2, 0, 3))],
    case("repeat", lambda x: (np.repeat(x, 2), x.repeat([2, 0, 3], 1), x.repeat(3, 0)), real(2, 3)),
    case("delete", lambda x: (np.delete(x, 1, 1), np.delete(x, [0, 4])), real(2, 3)),
    case(
        "insert", lambda x, y: (np.insert(x, 1, y, 1), np.insert(x, [0, 4], y)), real(2, 3), real(2)
    ),
    *[
        case(f"pad {mode} {width}", lambda x, m=mode, w=width: np.pad(x, w, m), real(3, 4))
        for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
        for width in (1, ((0, 2), (19, 5)))
    ],
    case("pad with values", lambda x, y: np.pad(x, 1, constant_values=(y, 2)), real(2, 3), real()),
    case("windows", lambda x: sliding_window_view(x, (2, 3)), real(3, 5)),
    case(
        "take with modes",
        lambda x, i: x.take(i * 3, mode="wrap") * x.take(i, mode="clip"),
        real(4),
        INDICES,
    ),
    case("traced integer index", lambda x, i: x[i, 1:] * x[i, i], real(4, 4), np.array(-2)),
    case("assign to columns", lambda x: assigned(x, np.s_[:, x[0] > 0], 3.0), real(3, 9)),
    case("ix_", lambda x, i: x[np.ix_(i[0], i[:, 1])], real(4, 4), INDICES),
    case("unravel_index", lambda x: np.unravel_index(x.argmax(), x.shape), real(3, 4, 2)),
    case("subtract.at", subtracted_at, real(5), INDICES, real(3, 2)),
    case("fill in a loop", filled_in_a_loop, real(16)),
    *[
        each
        for axis in (None, 0, -1)
        for each in cases((np.sort, np.argsort, np.argmax, np.argmin), real(5, 6), axis=axis)
    ],
    case(
        "argmax by blocks",
        lambda x: (x.round().argmax(1), x.argmin(1, keepdims=True)),
        real(2, 531),
    ),
    case("argmax in the last block", lambda x: abs(x).cumsum().argmax(), real(531)),
    case(
        "sorting methods",
        lambda x: (x.argsort(stable=True), x.argmax(1), x.argmin(keepdims=True)),
        real(5, 6),
    ),
    case("searchsorted", lambda a, v: np.searchsorted(np.sort(a), v), real(9), real(2, 3)),
    case(
        "searchsorted method", lambda a, v: a.searchsorted(v, "right", a.argsort()), real(9), real()
    ),
    case("searchsorted in nothing", np.searchsorted, real(0), real(3)),
    case("digitize", lambda x, b: np.digitize(x, -np.cumsum(b)), real(9), positive(3)),
    case("bincount", lambda i, w: np.bincount(abs(i).ravel(), w, 5), INDICES, real(6)),
    *[each for axis in (None, 1, (0, 2)) for each in cases((np.median,), real(3, 4, 3), axis=axis)],
    case("quantile", lambda x: np.quantile(x, [0, 0.3, 1], 1, keepdims=True), real(3, 8)),
    case("percentile", lambda x: np.percentile(x, 65), real(3, 8)),
]
