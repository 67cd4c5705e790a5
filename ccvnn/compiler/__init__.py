"""Turns a graph into a program: plain data that a back end runs."""

from ccvnn.compiler.algebra import simplify
from ccvnn.compiler.pipeline import compile_graph
from ccvnn.compiler.program import Program
from ccvnn.compiler.target import Target

__all__ = ["Program", "Target", "compile_graph", "simplify"]
