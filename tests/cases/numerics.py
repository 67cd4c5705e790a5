"""Reductions, products, calculus on samples and linear algebra."""

from functools import partial

import numpy as np
from numpy import linalg

from tests.cases.table import INDICES, case, cases, positive, real

SPECIAL = ("special values",)
HOLES = np.where(np.arange(12).reshape(3, 4) % 5, 0, np.nan).astype(np.float32)


def on_definite(function, **options):
    """Call a function on matrices that are well conditioned, but not quite symmetric."""
    return lambda a, *b: function(a / 4 + np.diag(np.arange(3, 11, 2, a.dtype)), *b, **options)


CASES = [
    *[
        each
        for axis in (None, 0, (0, 2))
        for each in cases((np.prod, np.var, np.std, np.ptp, np.average), real(3, 4, 2), axis=axis)
    ],
    *cases((np.amax, np.amin), real(3, 4), axis=1, initial=1.0, keepdims=True),
    *cases((np.cumsum, np.cumprod), real(3, 7)),
    *cases((np.cumsum, np.cumprod), real(7, 3), axis=0),
    case("product with zeros", lambda x: np.prod(x - x[0, 0] * np.eye(2, 3), 1), real(2, 3)),
    case(
        "methods",
        lambda x: x.var(0, ddof=1) * x.std() + x.prod(0) * x.mean() + x.cumsum(0),
        real(3, 4),
    ),
    case("more methods", lambda x: x.cumprod(1).dot(x.max(0) - x.min(0)), real(3, 4)),
    case(
        "any and all",
        lambda x: (np.any(x > 1, 0), np.all(x), (x > 1).any(), (x > -1).all(1)),
        real(3, 4),
    ),
    case("count_nonzero", lambda x: np.count_nonzero(x > 0, 1), real(3, 4)),
    *[
        case(f"{f.__name__} where", lambda x, f=f: f(x, 1, where=HOLES == 0), real(3, 4))
        for f in (np.sum, np.prod, np.mean, np.var)
    ],
    case("max where", lambda x: np.max(x, 1, initial=-1.5, where=x < 0), real(3, 4)),
    *[
        case(f.__name__, lambda x, f=f: f(x + HOLES, 1), real(3, 4))
        for f in (np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin)
    ],
    *[
        case(f"{f.__name__} folds", lambda x, f=f: (f.reduce(x), f.accumulate(x, 1)), spec)
        for functions, spec in [
            ((np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin), real(3, 5)),
            ((np.logaddexp, np.logical_and, np.logical_or, np.logical_xor), real(3, 5)),
            ((np.bitwise_and, np.bitwise_or, np.bitwise_xor), INDICES),
        ]
        for f in functions
    ],
    case("weighted average", lambda x, w: np.average(x, 1, w, True), real(3, 4), positive(4)),
    *cases((np.cov, np.corrcoef), real(3, 6), real(2, 6)),
    *cases((np.corrcoef,), real(6), real(6)),
    *cases((np.cov,), real(6, 3), rowvar=False, bias=True),
    *cases((np.inner, np.outer, np.kron, np.cross, np.vecdot, np.matvec), real(2, 3), real(3)),
    *cases((linalg.vecdot, linalg.cross, np.vdot, np.tensordot), real(2, 3), real(2, 3)),
    *cases((np.vecmat, linalg.matmul), real(4, 2), real(2, 3)),
    *cases((linalg.tensordot,), real(2, 3, 4), real(4, 5, 2), axes=([0, 2], [2, 0])),
    *[
        case(f"einsum {how}", lambda *xs, how=how: np.einsum(how, *xs), *[real(*s) for s in shapes])
        for how, *shapes in [
            ("ii", (3, 3)),
            ("ba", (2, 3)),
            ("i,j", (2,), (3,)),
            (",i->", (), (3,)),
            ("ij,ij->i", (4, 3), (4, 1)),
            ("...ij,...j", (2, 1, 3, 4), (5, 4)),
        ]
    ],
    case("einsum of a diagonal", partial(np.einsum, "jii->ij"), real(2, 3, 3)),
    # Summing before multiplying can give an infinity where NumPy's plain order gives NaN.
    case("einsum of sums", partial(np.einsum, "ij,kl->ik"), real(2, 3), real(4, 2), skips=SPECIAL),
    case(
        "einsum of three",
        partial(np.einsum, "ni,ij,nj->n"),
        real(5, 3),
        real(3, 3),
        real(5, 3),
        skips=SPECIAL,
    ),
    case("einsum by lists", lambda a, b: np.einsum(a, [0, 1], b, [1], [0]), real(2, 3), real(3)),
    case(
        "diff",
        lambda x: (np.diff(x, 2), np.diff(x, axis=0, prepend=x[0, 0]), np.diff(x > 0)),
        real(3, 5),
    ),
    case("gradient", lambda f, h: np.gradient(f, h), real(4, 5), positive()),
    case(
        "gradient, uneven",
        lambda f, h: np.gradient(f, np.cumsum(h), 2, edge_order=2),
        real(4, 5),
        positive(4),
    ),
    case(
        "trapezoid",
        lambda y, x: np.trapezoid(y, x, axis=0) + np.trapezoid(y, dx=x[0]).sum(),
        real(4, 3),
        real(4),
    ),
    case(
        "interp",
        lambda x, h, f: np.interp(x, np.cumsum(h) / 3 - 1.5, f),
        real(3, 9),
        positive(5),
        real(5),
    ),
    case(
        "interp, periodic",
        lambda x, h, f: np.interp(x, h, f, period=1.5),
        real(9),
        real(4),
        real(4),
    ),
    case("polyval", np.polyval, real(4), real(2, 3)),
    case("vander", np.vander, real(4)),
    *[
        each
        for mode in ("full", "same", "valid")
        for a, b in ((7, 4), (2, 5))
        for each in cases((np.convolve, np.correlate), real(a), real(b), mode=mode)
    ],
    *[
        case(f"long convolve {mode}", partial(np.convolve, mode=mode), real(50), real(40))
        for mode in ("full", "same", "valid")
    ],
    *cases((np.linspace, np.logspace), real(), real(), num=5),
    *cases((np.linspace,), real(2), real(), num=4, endpoint=False, retstep=True, axis=-1),
    *[
        case(f.__name__, on_definite(f), real(2, 4, 4))
        for f in (
            linalg.inv,
            linalg.det,
            linalg.slogdet,
            linalg.cholesky,
            linalg.eigh,
            linalg.eigvalsh,
        )
    ],
    case("cholesky, upper", on_definite(linalg.cholesky, upper=True), real(4, 4)),
    case("eigh, upper", on_definite(linalg.eigh, UPLO="U"), real(4, 4)),
    case("solve", on_definite(linalg.solve), real(4, 4), real(2, 4, 3)),
    case("solve for a vector", on_definite(linalg.solve), real(2, 4, 4), real(4)),
    *[
        case(f"matrix_power {n}", on_definite(linalg.matrix_power, n=n), real(4, 4))
        for n in (0, 3, -2)
    ],
    case("multi_dot", lambda a, b: linalg.multi_dot([b, a, a.T]), real(3, 2), real(3)),
    *[each for k in (None, "fro", 1, -np.inf) for each in cases((linalg.norm,), real(3, 4), ord=k)],
    *[
        each
        for k in (2, 0, 1, 3, -1, np.inf)
        for each in cases((linalg.norm,), real(3, 4), ord=k, axis=1, keepdims=True)
    ],
    case("vector_norm", linalg.vector_norm, real(3, 4)),
]
