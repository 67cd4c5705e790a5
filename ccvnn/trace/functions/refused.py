"""The functions that no trace can hold, each with the reason."""

import numpy as np

from ccvnn.trace.registry import REFUSED

SHAPE = "the shape of its result depends on the data. Keep the shape, and mask with np.where"
COMPLEX = "it needs complex numbers"

_BY_SHAPE = (
    "argwhere compress extract flatnonzero intersect1d nonzero setdiff1d setxor1d trim_zeros "
    "union1d unique unique_all unique_counts unique_inverse unique_values"
)
REFUSED.update({getattr(np, name): SHAPE for name in _BY_SHAPE.split()})
REFUSED.update(dict.fromkeys((np.roots, np.sort_complex, np.angle), COMPLEX))
REFUSED.update(dict.fromkeys((np.linalg.eig, np.linalg.eigvals), COMPLEX + "; eigh does not"))
# By name, since importing it takes time.
REFUSED["numpy.fft"] = COMPLEX
