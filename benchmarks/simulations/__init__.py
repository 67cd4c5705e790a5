"""Recurrences, ensembles and stencils, beside Numba and JAX. The programs need neither peer.

>>> program = PROGRAMS["garch"]
>>> loss, gradient = program.in_ccvnn(gradient=True)(*program.arguments(*program.small))
"""

from benchmarks.simulations import ensembles, recurrences, stencils

PROGRAMS = {
    program.function.__name__: program
    for module in (recurrences, ensembles, stencils)
    for program in module.PROGRAMS
}
