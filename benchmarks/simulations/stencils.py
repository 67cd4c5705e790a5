"""Finite differences on grids, which update windows of their fields in place.

Fields start from noise, so that every cell counts when results are compared. A size is the grid's
shape and then the number of steps. The fields fill about 1 MB at the first two sizes, and about
100 MB at the last two.
"""

import numpy as np

from benchmarks.simulations.programs import Program

COURANT = 0.5


def centre(field):
    return tuple(length // 2 for length in field.shape)


def heat_2d(lib, diffusivity, start, power):
    """The temperature of an uneven plate, with fixed edges and a heater at its centre."""

    def step(u, heating):
        u = u.copy()
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u = lib.add_to(u, np.s_[1:-1, 1:-1], diffusivity[1:-1, 1:-1] * laplacian)
        return lib.add_to(u, centre(u), heating), None

    return lib.scan(step, start, power)[0]


def heat_2d_arguments(nx, ny, steps):
    rng = np.random.default_rng(0)
    return rng.uniform(0.05, 0.2, (nx, ny)), rng.random((nx, ny)), rng.random(steps)


def heat_3d(lib, diffusivity, start, intervals):
    """The temperature of a uniform block with fixed faces, after some intervals of time."""

    def step(u, dt):
        u = u.copy()
        along_x = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1]
        along_y = u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        along_z = u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        laplacian = along_x + along_y + along_z - 6 * u[1:-1, 1:-1, 1:-1]
        return lib.add_to(u, np.s_[1:-1, 1:-1, 1:-1], diffusivity * dt * laplacian), None

    return lib.scan(step, start, intervals)[0]


def heat_3d_arguments(nx, ny, nz, steps):
    start = np.random.default_rng(0).random((nx, ny, nz))
    return np.array(0.15), start, np.linspace(0.5, 1, steps)


def fdtd_2d(lib, permittivity, start, source):
    """The electric field of a transverse magnetic wave in a metal box, on Yee's grid."""
    ce = COURANT / permittivity

    def step(fields, current):
        ez, hx, hy = (field.copy() for field in fields)
        hx = lib.add_to(hx, np.s_[:, :-1], -COURANT * (ez[:, 1:] - ez[:, :-1]))
        hy = lib.add_to(hy, np.s_[:-1, :], COURANT * (ez[1:, :] - ez[:-1, :]))
        curl = (hy[1:-1, 1:-1] - hy[:-2, 1:-1]) - (hx[1:-1, 1:-1] - hx[1:-1, :-2])
        ez = lib.add_to(ez, np.s_[1:-1, 1:-1], ce[1:-1, 1:-1] * curl)
        return (lib.add_to(ez, centre(ez), current), hx, hy), None

    zero = lib.xp.zeros_like(start)
    return lib.scan(step, (start, zero, zero), source)[0][0]


def fdtd_3d(lib, permittivity, start, source):
    """The electric field along z in a metal box, from all six components on Yee's grid."""
    ce = COURANT / permittivity

    def step(fields, current):
        ex, ey, ez, hx, hy, hz = (field.copy() for field in fields)

        curl = (ez[:, 1:, :-1] - ez[:, :-1, :-1]) - (ey[:, :-1, 1:] - ey[:, :-1, :-1])
        hx = lib.add_to(hx, np.s_[:, :-1, :-1], -COURANT * curl)
        curl = (ex[:-1, :, 1:] - ex[:-1, :, :-1]) - (ez[1:, :, :-1] - ez[:-1, :, :-1])
        hy = lib.add_to(hy, np.s_[:-1, :, :-1], -COURANT * curl)
        curl = (ey[1:, :-1, :] - ey[:-1, :-1, :]) - (ex[:-1, 1:, :] - ex[:-1, :-1, :])
        hz = lib.add_to(hz, np.s_[:-1, :-1, :], -COURANT * curl)

        at = np.s_[:-1, 1:-1, 1:-1]
        curl = (hz[at] - hz[:-1, :-2, 1:-1]) - (hy[at] - hy[:-1, 1:-1, :-2])
        ex = lib.add_to(ex, at, ce[at] * curl)
        at = np.s_[1:-1, :-1, 1:-1]
        curl = (hx[at] - hx[1:-1, :-1, :-2]) - (hz[at] - hz[:-2, :-1, 1:-1])
        ey = lib.add_to(ey, at, ce[at] * curl)
        at = np.s_[1:-1, 1:-1, :-1]
        curl = (hy[at] - hy[:-2, 1:-1, :-1]) - (hx[at] - hx[1:-1, :-2, :-1])
        ez = lib.add_to(ez, at, ce[at] * curl)

        return (ex, ey, lib.add_to(ez, centre(ez), current), hx, hy, hz), None

    zero = lib.xp.zeros_like(start)
    return lib.scan(step, (zero, zero, start, zero, zero, zero), source)[0][2]


def fdtd_arguments(*size):
    *shape, steps = size
    rng = np.random.default_rng(0)
    return rng.uniform(1, 4, shape), rng.standard_normal(shape), np.sin(0.3 * np.arange(steps))


PLANE, BOX = "{:,} x {:,}, {} steps", "{} x {} x {}, {} steps"
PROGRAMS = [
    Program(
        "heat 2-D",
        heat_2d,
        heat_2d_arguments,
        [(256, 256, 200), (193, 411, 151), (3584, 3584, 16), (3001, 4099, 13)],
        (13, 19, 7),
        PLANE,
    ),
    Program(
        "heat 3-D",
        heat_3d,
        heat_3d_arguments,
        [(48, 48, 48, 100), (41, 53, 47, 89), (232, 232, 232, 16), (199, 271, 229, 13)],
        (7, 9, 11, 5),
        BOX,
    ),
    Program(
        "FDTD 2-D",
        fdtd_2d,
        fdtd_arguments,
        [(200, 200, 200), (163, 251, 151), (2048, 2048, 16), (1801, 2311, 13)],
        (13, 19, 7),
        PLANE,
    ),
    Program(
        "FDTD 3-D",
        fdtd_3d,
        fdtd_arguments,
        [(28, 28, 28, 100), (23, 31, 29, 89), (128, 128, 128, 16), (109, 149, 127, 13)],
        (7, 9, 11, 5),
        BOX,
    ),
]
# How many arrays the size of the grid a step must read, and how many it must write.
TRAFFIC = {heat_2d: (2, 1), heat_3d: (1, 1), fdtd_2d: (4, 3), fdtd_3d: (7, 6)}
