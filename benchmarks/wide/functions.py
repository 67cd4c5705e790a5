"""Every traceable NumPy function beside plain NumPy: the tests' table of cases, made large."""

import re
import warnings
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.harness import Job, Row, leaves
from tests.cases import arranging, basics, elementwise, numerics
from tests.cases.table import Real, added_at, assigned, case, positive, real

ELEMENTS = 60_000  # a case grows until its arguments and results hold this many

# These have constants or indices of a fixed size, unroll a loop over an axis, or only test a rule.
FIXED = re.compile(
    r"^(is(nan|inf|finite|posinf|neginf)|nan|(sum|prod|mean|var) where|product with|repeat|insert"
    r"|unstack|fill in|polyval|vander|reshape( that| function|$)|broadcast_to|unit axes|index \[ T"
    r"|inv$|s?l?o?g?det|cholesky|eig|solve|matrix_power|cross|tile \(|unfold|custom_vjp|stop_grad"
    r"|matmul .* 0\)|index slice\(2, 2|linspace|logspace|add.at|subtract.at|assign (at|a slice)"
    r"|bincount|take|isin$|ix_|(convolve|correlate) mode|long convolve)"
)

N = 100_003
PLACES = np.random.default_rng(0).integers(0, 1000, N)


def _with_nans(function, x):
    return function(np.where(x > 1.5, np.nan, x), 1)


def _on_definite(function, a, *b):
    return function(a + a.mT + 4 * a.shape[-1] ** 0.5 * np.eye(a.shape[-1]) * 2, *b)


ALREADY_LARGE = [
    *[case(f.__name__, f, real(N)) for f in (np.isnan, np.isinf, np.isfinite, np.nan_to_num)],
    *[
        case(f.__name__, partial(_with_nans, f), real(301, 307))
        for f in (np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin)
    ],
    *[
        case(f"{f.__name__} {shape}", partial(_on_definite, f), real(*shape))
        for f in (np.linalg.inv, np.linalg.slogdet, np.linalg.cholesky, np.linalg.eigvalsh)
        for shape in ((101, 101), (1009, 3, 3))
    ],
    case("solve", partial(_on_definite, np.linalg.solve), real(101, 101), real(101)),
    case("matrix_power", lambda a: np.linalg.matrix_power(a, 5), real(101, 101)),
    case("cross", np.cross, real(N, 3), real(N, 3)),
    case("repeat", lambda x: (np.repeat(x, 3), np.repeat(x, 2, 0)), real(301, 307)),
    case("insert", lambda x, y: np.insert(x, 5, y, 1), real(301, 307), real(301)),
    case("polyval", np.polyval, real(7), real(N)),
    case("vander", partial(np.vander, N=7), real(20_011)),
    case("linspace", partial(np.linspace, num=N), real(), real()),
    case("logspace", partial(np.logspace, num=N), real(), real()),
    case("take", np.take, real(1000), PLACES),
    case("add.at", added_at, real(1000), PLACES, real(N)),
    case("assign at indices", assigned, real(1000), PLACES, real(N)),
    case("bincount", partial(np.bincount, minlength=1000), PLACES, real(N)),
    case("isin", np.isin, PLACES, PLACES[:100]),
    case("isin of floats", np.isin, real(20_011), real(3001)),
    case("moving average", lambda x: sliding_window_view(x, 50).mean(1), real(20_011)),
    case(
        "interp in a short table",
        lambda x, f: np.interp(x, np.arange(9.0), f),
        positive(N),
        real(9),
    ),
    *[
        case(f"{f.__name__} {mode}, {taps} taps", partial(f, mode=mode), real(20_011), real(taps))
        for f, mode in ((np.convolve, "full"), (np.convolve, "same"), (np.correlate, "valid"))
        for taps in (5, 31, 301)
    ],
]


def _scaled(spec, factor):
    if isinstance(spec, Real):
        return spec._replace(shape=tuple(n if n == 1 else n * factor for n in spec.shape))
    return np.tile(spec, [factor] * spec.ndim) if spec.ndim else spec


def _enlarged(each):
    """Return a case's arguments, with every axis stretched by one factor."""
    warnings.simplefilter("ignore")
    factor, last = 1, None
    while True:
        args = each._replace(specs=[_scaled(x, factor) for x in each.specs]).arguments(float)
        size = sum(x.size for x in leaves((args, each.function(*args))))
        if size >= ELEMENTS or size == last:
            return args
        # The size grows at most as the sixth power of the factor, and often only linearly.
        factor, last = max(factor + 1, int(factor * (ELEMENTS / size) ** 0.3 * 1.15)), size


def _with_ccvnn(function, args):
    import ccvnn

    return Job(partial(ccvnn.jit(function), *args))


def _with_numpy(function, args):
    """A view is copied, since our results are new arrays, which cost no less."""

    def run():
        return [x if x.flags.owndata else x.copy("K") for x in leaves(function(*args))]

    parts = leaves(function(*args))
    is_view = any(np.may_share_memory(x, a) or not x.flags.writeable for x in parts for a in args)
    return Job(run if is_view else partial(function, *args))


def _row(name, each, problem):
    ours, numpy = (partial(job, each.function) for job in (_with_ccvnn, _with_numpy))
    return Row(f"Function: {name}", 1, problem, {"jit": ours}, {"NumPy": numpy})


def _rows():
    for each in ALREADY_LARGE:
        yield _row(each.name, each, partial(each.arguments, float))
    for module in (basics, elementwise, arranging, numerics):
        for i, each in enumerate(module.CASES):
            if not FIXED.search(each.name):
                name = f"{each.name} ({module.__name__.rpartition('.')[2]} {i})"
                yield _row(name, each, partial(_enlarged, each))


ROWS = list(_rows())
