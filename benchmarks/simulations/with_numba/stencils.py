"""The stencils, and their gradients worked out by hand. `jit` compiles the loops of one step.

Where a coefficient varies over the grid, the gradient is by the adjoint method. Both equations are
reciprocal: the adjoint field, times the coefficient, obeys the same step as the field. So one step
serves both ways. Going forward it fills `keep` with what the coefficient multiplies, and going back
it adds `kept` times the field to `total`. Numba compiles away the branches on those that are None.
"""

from functools import cache

import numpy as np
from numba import prange
from numba.extending import register_jitable

from benchmarks.simulations.stencils import COURANT, centre


@cache
def _workspace(purpose, *shape):
    """Memory that is kept between calls, to spare them its page faults."""
    return np.zeros(shape)


def _filled(purpose, values):
    array = _workspace(purpose, *values.shape)
    array[...] = values
    return array


def _zeros(purpose, *shape):
    array = _workspace(purpose, *shape)
    array.fill(0)
    return array


def _with_edges_of(field, other):
    """Give `other` the faces of `field`, which no step writes."""
    for axis in range(field.ndim):
        other.swapaxes(0, axis)[[0, -1]] = field.swapaxes(0, axis)[[0, -1]]
    return other


def _adjoint(coefficient, field, window):
    """Return the coefficient times the derivative of the field's sum of squares, in a window."""
    adjoint = _zeros("adjoint", *field.shape)
    np.multiply(coefficient[window], field[window], out=adjoint[window])
    adjoint *= 2
    return adjoint


def _sum_of_products(a, b):
    """Not by BLAS, whose threads would go on spinning beside Numba's."""
    return np.einsum("i,i", a.ravel(), b.ravel())


def _heat_step_2d(u, new, diffusivity, keep, kept, total):
    nx, ny = u.shape
    for i in prange(1, nx - 1):
        for j in range(1, ny - 1):
            laplacian = u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1] - 4 * u[i, j]
            new[i, j] = u[i, j] + diffusivity[i, j] * laplacian
            if keep is not None:
                keep[i, j] = laplacian
            if kept is not None:
                total[i, j] += kept[i, j] * u[i, j]


def heat_2d(jit, diffusivity, start, power, history=None):
    step, heater = jit(_heat_step_2d), centre(start)
    buffers = [_with_edges_of(start, _workspace(n, *start.shape)) for n in range(2)]
    u = start
    for t, heating in enumerate(power):
        new = buffers[t % 2]
        step(u, new, diffusivity, None if history is None else history[t], None, None)
        new[heater] += heating
        u = new
    return u


def heat_2d_gradient(jit, diffusivity, start, power):
    history = _workspace("history", len(power), *start.shape)
    u = heat_2d(jit, diffusivity, start, power, history)
    adjoint, total = _adjoint(diffusivity, u, np.s_[1:-1, 1:-1]), _zeros("total", *u.shape)
    spare = _workspace("spare", *u.shape)
    for kept in history[::-1]:
        jit(_heat_step_2d)(adjoint, spare, diffusivity, None, kept, total)
        adjoint, spare = spare, adjoint
    return _sum_of_products(u, u), np.divide(total, diffusivity, out=total)


@register_jitable(inline="always")
def _laplacian(u, i, j, k):
    along_x, along_y = u[i + 1, j, k] + u[i - 1, j, k], u[i, j + 1, k] + u[i, j - 1, k]
    return along_x + along_y + (u[i, j, k + 1] + u[i, j, k - 1]) - 6 * u[i, j, k]


def _heat_step_3d(u, new, diffusivity, dt, tangent, new_tangent):
    nx, ny, nz = u.shape
    rate = diffusivity * dt
    for i in prange(1, nx - 1):
        for j in range(1, ny - 1):
            for k in range(1, nz - 1):
                laplacian = _laplacian(u, i, j, k)
                new[i, j, k] = u[i, j, k] + rate * laplacian
                if tangent is not None:
                    change = dt * laplacian + rate * _laplacian(tangent, i, j, k)
                    new_tangent[i, j, k] = tangent[i, j, k] + change


def heat_3d(jit, diffusivity, start, intervals, tangents=(None, None)):
    step, diffusivity = jit(_heat_step_3d), float(diffusivity)
    buffers = [_with_edges_of(start, _workspace(n, *start.shape)) for n in range(2)]
    u = start
    for t, dt in enumerate(intervals.tolist()):
        step(u, buffers[t % 2], diffusivity, dt, tangents[t % 2], tangents[1 - t % 2])
        u = buffers[t % 2]
    return u


def heat_3d_gradient(jit, diffusivity, start, intervals):
    """By forward mode, since there is one parameter."""
    tangents = _zeros("tangent", *start.shape), _workspace("spare", *start.shape)
    u = heat_3d(jit, diffusivity, start, intervals, tangents)
    return _sum_of_products(u, u), 2 * _sum_of_products(u, tangents[len(intervals) % 2])


def _yee_step_2d(ez, hx, hy, ce, keep, kept, total):
    nx, ny = ez.shape
    for i in prange(nx):
        for j in range(ny - 1):
            hx[i, j] -= COURANT * (ez[i, j + 1] - ez[i, j])
        if i < nx - 1:
            for j in range(ny):
                hy[i, j] += COURANT * (ez[i + 1, j] - ez[i, j])
    for i in prange(1, nx - 1):
        for j in range(1, ny - 1):
            curl = (hy[i, j] - hy[i - 1, j]) - (hx[i, j] - hx[i, j - 1])
            if keep is not None:
                keep[i, j] = curl
            if kept is not None:
                total[i, j] += kept[i, j] * ez[i, j]
            ez[i, j] += ce[i, j] * curl


def _yee_step_3d(ez, ex, ey, hx, hy, hz, ce, keep, kept, total):
    nx, ny, nz = ez.shape
    for i in prange(nx):
        for j in range(ny):
            if j < ny - 1:
                for k in range(nz - 1):
                    curl = (ez[i, j + 1, k] - ez[i, j, k]) - (ey[i, j, k + 1] - ey[i, j, k])
                    hx[i, j, k] -= COURANT * curl
            if i < nx - 1:
                for k in range(nz - 1):
                    curl = (ex[i, j, k + 1] - ex[i, j, k]) - (ez[i + 1, j, k] - ez[i, j, k])
                    hy[i, j, k] -= COURANT * curl
            if i < nx - 1 and j < ny - 1:
                for k in range(nz):
                    curl = (ey[i + 1, j, k] - ey[i, j, k]) - (ex[i, j + 1, k] - ex[i, j, k])
                    hz[i, j, k] -= COURANT * curl
    for i in prange(nx - 1):
        for j in range(ny - 1):
            if j > 0:
                for k in range(1, nz - 1):
                    curl = (hz[i, j, k] - hz[i, j - 1, k]) - (hy[i, j, k] - hy[i, j, k - 1])
                    if keep is not None:
                        keep[0, i, j, k] = curl
                    if kept is not None:
                        total[i, j, k] += kept[0, i, j, k] * ex[i, j, k]
                    ex[i, j, k] += ce[i, j, k] * curl
            if i > 0:
                for k in range(1, nz - 1):
                    curl = (hx[i, j, k] - hx[i, j, k - 1]) - (hz[i, j, k] - hz[i - 1, j, k])
                    if keep is not None:
                        keep[1, i, j, k] = curl
                    if kept is not None:
                        total[i, j, k] += kept[1, i, j, k] * ey[i, j, k]
                    ey[i, j, k] += ce[i, j, k] * curl
            if i > 0 and j > 0:
                for k in range(nz - 1):
                    curl = (hy[i, j, k] - hy[i - 1, j, k]) - (hx[i, j, k] - hx[i, j - 1, k])
                    if keep is not None:
                        keep[2, i, j, k] = curl
                    if kept is not None:
                        total[i, j, k] += kept[2, i, j, k] * ez[i, j, k]
                    ez[i, j, k] += ce[i, j, k] * curl


def _yee(jit, shape):
    """Return the step for a grid, and the fields besides Ez, at rest."""
    step, others = (_yee_step_2d, 2) if len(shape) == 2 else (_yee_step_3d, 5)
    return jit(step), [_zeros(n, *shape) for n in range(others)]


def fdtd(jit, permittivity, start, source, history=None):
    ce = np.divide(COURANT, permittivity, out=_workspace("ce", *start.shape))
    ez, antenna = _filled("ez", start), centre(start)
    step, others = _yee(jit, start.shape)
    for t, current in enumerate(source):
        step(ez, *others, ce, None if history is None else history[t], None, None)
        ez[antenna] += current
    return ez


def fdtd_gradient(jit, permittivity, start, source):
    shape = start.shape
    if len(shape) == 2:
        history, window = _workspace("history", len(source), *shape), np.s_[1:-1, 1:-1]
    else:
        history, window = _workspace("history", len(source), 3, *shape), np.s_[1:-1, 1:-1, :-1]
    ez, ce = fdtd(jit, permittivity, start, source, history), _workspace("ce", *shape)
    adjoint, total = _adjoint(ce, ez, window), _zeros("total", *shape)
    step, others = _yee(jit, shape)
    for kept in history[::-1]:
        step(adjoint, *others, ce, None, kept, total)
    total /= permittivity
    return _sum_of_products(ez, ez), np.negative(total, out=total)


fdtd_2d = fdtd_3d = fdtd
fdtd_2d_gradient = fdtd_3d_gradient = fdtd_gradient
