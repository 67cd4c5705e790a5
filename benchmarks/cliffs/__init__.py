"""Sweeps over sizes and kinds of work, in search of the places where we are slow."""

from benchmarks.cliffs.families import FAMILIES

ROWS = [row for family in FAMILIES for row in family.cells.values()]
