"""Every public feature, through each way that users call it."""

from benchmarks.wide import blocks, calls, functions, science

ROWS = [*blocks.ROWS, *calls.ROWS, *science.ROWS, *functions.ROWS]
