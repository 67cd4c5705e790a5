"""The kernels, built for any processor."""

include "kernels/all.pxi"
