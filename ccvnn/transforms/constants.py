"""Computing, in the middle of a trace, a value that depends on constants alone."""

from typing import Any

import numpy as np

from ccvnn.cpu import threads
from ccvnn.graph import Graph, Node
from ccvnn.trace import known
from ccvnn.transforms.compiled import build


def evaluate(node: Node) -> np.ndarray[Any, Any]:
    """Compile and run the graph that leads to a node."""
    return build(Graph((), (node,)), [], [], threads.target).run([])[0]


known.evaluate = evaluate
