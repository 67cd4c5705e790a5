"""Each program's rows: the forms that the peers are tried in, and the targets."""

import importlib
import math
from functools import partial

from benchmarks.harness import Job, Row, Work
from benchmarks.simulations import ensembles, recurrences, stencils

FEW_PARAMETERS = 10  # forward mode is tried up to this many

# The options of a peer's `prepare`, by the words that stand for them in the table.
OPTIONS = {
    "XLA tuned": {"tuned": True},
    "unroll 2": {"unroll": 2},
    "unroll 4": {"unroll": 4},
    "forward": {"forward": True},
    "select": {"select": True},
    "padded": {"padded": True},
    "fastmath": {"fastmath": True},
    "parallel": {"parallel": True},
}


def _ours(program, gradient, units, args):
    return Job(partial(program.in_ccvnn(gradient), *args), units)


def _peer(form, program, gradient, units, args):
    library, *words = form.split(", ")
    options = {name: value for word in words for name, value in OPTIONS[word].items()}
    module = importlib.import_module(f"benchmarks.simulations.with_{library.lower()}")
    return Job(module.prepare(program, gradient, args, **options), units)


def _row(kind, program, size, gradient, target, forms, units=1, work=None):
    through = "vmap" if program in ensembles.PROGRAMS else "scan"
    return Row(
        f"{kind}: {program.label(size, gradient)}",
        target,
        partial(program.arguments, *size),
        {through: partial(_ours, program, gradient, units)},
        {form: partial(_peer, form, program, gradient, units) for form in forms},
        tolerance=1e-7,
        work=lambda _: work,
    )


def _in_both_modes(program, forms):
    if program.arguments(*program.small)[0].size > FEW_PARAMETERS:
        return forms
    return [*forms, *[f"{form}, forward" for form in forms]]


def _recurrence_row(program, size, gradient):
    forms = ["JAX, XLA tuned", "JAX, XLA tuned, unroll 4"]
    if program.function is recurrences.catchment:
        forms += [f"{form}, select" for form in forms]
    if program.function is recurrences.wave:
        forms += [f"{form}, padded" for form in forms]
    if gradient:
        return _row("Recurrence", program, size, True, 1.5, _in_both_modes(program, forms))
    return _row("Recurrence", program, size, False, 0.8, [*forms, "Numba", "Numba, fastmath"])


def _ensemble_row(program, size):
    forms = ["JAX", "JAX, XLA tuned", "Numba, parallel", "Numba, parallel, fastmath"]
    if program.function is not ensembles.adaptive_odes:  # which has no scan to unroll
        forms += ["JAX, unroll 4", "JAX, XLA tuned, unroll 4"]
    return _row("Many simulations", program, size, False, 3, forms)


def _stencil_row(program, size, gradient):
    """The time is that of one step, so that its bytes are held to the right cache's bandwidth.

    A step's gradient goes over the fields at least twice.
    """
    *shape, steps = size
    is_large = size in program.sizes[2:]
    forms = ["JAX", "JAX, padded", "JAX, padded, unroll 2"]
    if not is_large:
        forms += ["JAX, XLA tuned", "JAX, XLA tuned, padded", "JAX, XLA tuned, padded, unroll 2"]
    forms = _in_both_modes(program, forms) if gradient else forms
    forms += ["Numba, fastmath", "Numba, parallel, fastmath"]
    moved = 8 * math.prod(shape) * sum(stencils.TRAFFIC[program.function])
    work = Work({}, 2 * moved if gradient else moved)
    kind = f"Stencil {'of 100 MB' if is_large else 'in cache'}, per step"
    return _row(kind, program, size, gradient, 2, forms, steps, work)


def _cases(module, odd):
    return [(program, size) for program in module.PROGRAMS for size in program.sizes[odd::2]]


def _recurrence_rows(odd, gradient):
    return [_recurrence_row(*case, gradient) for case in _cases(recurrences, odd)]


def _rows(odd):
    both = False, True
    return [
        *[row for gradient in both for row in _recurrence_rows(odd, gradient)],
        *[_ensemble_row(*case) for case in _cases(ensembles, odd)],
        *[_stencil_row(*case, gradient) for case in _cases(stencils, odd) for gradient in both],
    ]


ODD_ROWS = _rows(odd=True)
ROWS = [*_rows(odd=False), *ODD_ROWS]
# Groups of rows whose geometric mean has a target.
MEANS = [
    (what, target, [row.name for odd in (False, True) for row in _recurrence_rows(odd, gradient)])
    for what, target, gradient in [("recurrences", 1, False), ("recurrences' gradients", 1.5, True)]
]
