"""Immutable nodes, their shapes, and ways to walk, rebuild and print them."""

from ccvnn.graph.dim import Dim, Shape
from ccvnn.graph.graph import (
    Graph,
    at_every_depth,
    graphs_in,
    postorder,
    rebuild,
    substitute,
    updated,
)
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
    "at_every_depth",
    "current_source",
    "graphs_in",
    "next_serial",
    "postorder",
    "rebuild",
    "substitute",
    "updated",
]
