from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ccvnn.nn.layer import Layer, Step
from ccvnn.nn.wiring import Node

L = TypeVar("L", bound=Layer)

def sort_nodes(
    inputs: Sequence[Node], outputs: Sequence[Node]
) -> tuple[list[Step], tuple[int, ...]]: ...
def applications(root: Layer) -> list[tuple[Layer, str, bool]]: ...
def run(
    root: Layer, inputs: tuple[Any, ...], apply: Callable[[Layer, tuple[Any, ...]], tuple[Any, ...]]
) -> tuple[Any, ...]: ...
def copy_structure(root: L) -> L: ...
