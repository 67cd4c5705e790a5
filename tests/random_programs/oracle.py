"""What a program means, in plain Python and NumPy, with finite differences for derivatives.

A difference must not step over a kink or into another branch. So the oracle logs each decision
that a function makes at the point itself, and repeats those at the points nearby. Programs spell
their decisions as calls, such as ``np.greater``, which lets the oracle stand in for ``np``.
"""

import math

import numpy as np


def own(values):
    """Copy a tuple of values, as a transform's results share no memory. 0-d ones become scalars."""
    return tuple(np.array(x)[()] for x in values)


def stacked(rows, axis=0):
    return tuple(np.stack(column, axis) for column in zip(*rows, strict=True))


class Gradient:
    """A gradient that is found only as far as it is asked for: whole, or along one direction."""

    def __init__(self, along, shape):
        self.along, self.shape = along, shape

    def __array__(self, dtype=None, copy=None):
        units = np.eye(math.prod(self.shape))
        return np.reshape([self.along(unit.reshape(self.shape)) for unit in units], self.shape)


class Oracle:
    """Stands in for both ``ccvnn`` and ``numpy``. Every float is a float64."""

    float32 = np.float64

    def __init__(self, step=1e-3, bias=0.0):
        self.step = step
        self.bias = bias  # tips the decisions that are too close to call
        self._log, self._replay = [], None

    def __getattr__(self, name):
        return getattr(np, name)

    # Decisions

    def _decide(self, decision):
        if self._replay is not None:
            decision = next(self._replay)
        self._log.append(decision)
        return decision.copy()

    def greater(self, x, y):
        return self._decide(np.greater(x + self.bias, y))

    def floor(self, x):
        return self._decide(np.floor(x + self.bias))

    def maximum(self, x, y):
        return np.where(self.greater(x, y), x, y)[()]

    def abs(self, x):
        return self.maximum(x, -x)

    def clip(self, x, low, high):
        return -self.maximum(-self.maximum(x, low), -high)

    def max(self, x, axis):
        largest = self._decide(x == x.max(axis, keepdims=True))
        return np.mean(x, axis, where=largest)

    def stop_gradient(self, x):
        return self._decide(x.copy())

    # Control flow

    def cond(self, pred, if_true, if_false, *operands):
        return own((if_true if pred else if_false)(*operands))

    def switch(self, index, branches, *operands):
        return own(branches[index](*operands))

    def while_loop(self, keep_going, body, state):
        while keep_going(state):
            state = body(state)
        return own(state)

    def scan(self, body, state, xs, length, reverse=False):
        ys = [None] * length
        for i in reversed(range(length)) if reverse else range(length):
            state, ys[i] = body(state, tuple(x[i] for x in xs))
        return own(state), stacked(ys)

    def checkpoint(self, function):
        return lambda *args: own(function(*args))

    def vmap(self, function, in_axes, out_axes):
        def mapped(*args):
            pairs = list(zip(args, in_axes, strict=True))
            rows = [
                function(*[x if axis is None else x.take(i, axis) for x, axis in pairs])
                for i in range(args[0].shape[in_axes[0]])
            ]
            return stacked(rows, out_axes)

        return mapped

    # Derivatives

    def _linearize(self, function, primals):
        """Return the value, and a function from tangents to slopes of the fourth order."""
        start = len(self._log)
        value = own(function(*primals))
        decisions = self._log[start:]

        def moved(tangents, distance):
            outer = self._log, self._replay
            self._log, self._replay = [], iter(decisions)
            results = function(*[x + distance * t for x, t in zip(primals, tangents, strict=True)])
            self._log, self._replay = outer
            return results

        def slopes(tangents):
            around = [moved(tangents, k * self.step) for k in (-2, -1, 1, 2)]
            return tuple(
                (8 * (c - b) - (d - a)) / (12 * self.step)
                for a, b, c, d in zip(*around, strict=True)
            )

        return value, slopes

    def jvp(self, function, primals, tangents):
        value, slopes = self._linearize(function, primals)
        return value, slopes(tangents)

    def vjp(self, function, *primals):
        value, slopes = self._linearize(function, primals)

        def gradient(position, cotangents):
            def along(direction):
                tangents = [direction if i == position else 0 for i in range(len(primals))]
                return sum(map(np.vdot, slopes(tangents), cotangents))

            return Gradient(along, primals[position].shape)

        return value, lambda cotangents: [gradient(i, cotangents) for i in range(len(primals))]

    def value_and_grad(self, function, argnums):
        def both(*primals):
            (value,), pull = self.vjp(lambda *args: (function(*args),), *primals)
            gradients = pull((1.0,))
            return value, [gradients[i] for i in argnums]

        return both

    def vdot(self, x, y):
        return x.along(y) if isinstance(x, Gradient) else np.vdot(x, y)
