"""The kernels, built for AVX2."""

include "kernels/all.pxi"
