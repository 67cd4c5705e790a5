"""Random numbers for layers, computed from a seed, a step and each element's position.

No number depends on another, so tiling, threads and resuming change nothing.
"""

import os
from typing import Any

import numpy as np

from ccvnn import mpi
from ccvnn.graph import Shape
from ccvnn.trace import Variable, begin_operation

# The 64-bit constants are SplitMix64's (Steele, Lea and Flood, 2014), and the 32-bit multipliers
# those of Wellons's "lowbias32". The strides are 2**64 and 2**32 over the golden ratio.
_STEP_STRIDE, _ELEMENT_STRIDE = np.uint64(0x9E3779B97F4A7C15), 0x9E3779B9
_KEY_MIXERS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)))
_MIXERS = np.uint32(0x7FEB352D), np.uint32(0x846CA68B)


def generator(seed: Any) -> np.random.Generator:
    """Return a generator. Ours are seeded in a way that a trace does not take for a user's draw."""
    return np.random.default_rng(int.from_bytes(os.urandom(16)) if seed is None else seed)


def first_counter(rng: np.random.Generator) -> Any:
    """Return a new seed, and step 0."""
    return np.array([rng.integers(2**63), 0], np.int64)


class Stream:
    """What a layer's `forward` receives as `rng`. Each draw is one step."""

    def __init__(self, counter: Variable) -> None:
        self._counter = counter

    def bits(self, shape: Shape) -> Any:
        """Draw uint32 numbers. Their upper 24 bits are fit to use."""
        if refusal := begin_operation().refuses_draws:
            raise TypeError(f"a layer cannot draw random numbers here: {refusal}")
        shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        counter = self._counter.read()
        self._counter.write(counter + np.array([0, 1]))
        seed, step = counter.astype(np.uint64)
        key = seed + step * _STEP_STRIDE
        for shift, multiplier in _KEY_MIXERS:
            key = (key ^ (key >> shift)) * multiplier
        key = key ^ (key >> 31)

        # The position is added one axis at a time, so only the last sum is as large as the result.
        x, stride = key.astype(np.uint32), _ELEMENT_STRIDE
        for depth, length in enumerate(reversed(shape)):
            ranks = mpi.training.get() if depth + 1 == len(shape) else mpi.ALONE
            along = ranks.positions(length).astype(np.uint32) * np.uint32(stride)
            x = x + along.reshape(length, *[1] * depth)
            stride = stride * length % 2**32 if depth + 1 < len(shape) else 0
        # The key's other half goes in midway; without it, steps would be shifts of one sequence.
        x = ((x ^ (x >> 16)) * _MIXERS[0]) ^ (key >> 32).astype(np.uint32)
        return (x ^ (x >> 15)) * _MIXERS[1]

    def random(self, shape: Shape = ()) -> Any:
        """Draw float32 numbers, uniform on [0, 1)."""
        return (self.bits(shape) >> 8).astype(np.float32) * 2.0**-24

    def standard_normal(self, shape: Shape = ()) -> Any:
        """Draw float32 numbers from the standard normal distribution (Box and Muller)."""
        radius = np.sqrt(-2 * np.log(1 - self.random(shape)))
        return radius * np.cos(2 * np.pi * self.random(shape))
