"""Immutable nodes, their shapes, and ways to walk, rebuild and print them."""

from ccvnn.graph.dim import Dim, Shape
from ccvnn.graph.graph import Graph, postorder, rebuild, substitute, updated
from ccvnn.graph.node import Node, Op, Spec, next_serial
from ccvnn.graph.source import Source, current_source

__all__ = [
    "Dim",
    "Graph",
    "Node",
    "Op",
    "Shape",
    "Source",
    "Spec",
    "current_source",
    "next_serial",
    "postorder",
    "rebuild",
    "substitute",
    "updated",
]
