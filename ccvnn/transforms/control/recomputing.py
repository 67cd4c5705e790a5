"""Trading memory for work that is done twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ccvnn import primitives as p
from ccvnn.graph import Node, next_serial
from ccvnn.trace import begin_operation, wrap
from ccvnn.trace.tree import flatten, unflatten
from ccvnn.transforms.autodiff import Masked, Maybe, Section
from ccvnn.transforms.compiled import Transformed, check_callable, transformed
from ccvnn.transforms.control.scope import read_only


class Recomputed(p.Call):
    """A subgraph whose reverse derivative starts again from its inputs."""

    def around(self, outputs: Sequence[Node], since: int) -> list[Node]:
        """Return the outputs, with what has been made for them from `since` on as the subgraph."""
        graphs, captured = p.enclose([[]], [outputs], since)
        return self.results(captured, *graphs)

    def push_all(self, node: Node, tangents: Maybe) -> Maybe:
        since = next_serial()
        pushed = Section.over(node.params.body, node.inputs, tangents).push_some(tangents)
        results = iter(self.around([x for x in pushed if x], since))
        return [x and next(results) for x in pushed]

    def pull_masked(self, node: Node, cotangents: Masked, needed: Sequence[bool]) -> Masked:
        again = list(map(p.recall, node.inputs))
        return Section.over(node.params.body, again, needed).pull_masked(cotangents)

    def batch_all(
        self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]
    ) -> Sequence[Node]:
        since = next_serial()
        return self.around(p.inline_batched(node.params.body, inputs), since)


recomputed = Recomputed("checkpoint")


@dataclass(frozen=True)
class Checkpoint:
    """A function that reverse mode runs again."""

    function: Callable[..., Any]

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trace = begin_operation()
        since, before = next_serial(), dict(trace.writes)
        leaves, structure = flatten(read_only(self.function(*args, **kwargs)))
        written = {each: x for each, x in trace.writes.items() if x is not before.get(each)}
        nodes = recomputed.around([*(x.node for x in leaves), *written.values()], since)
        trace.writes.update(zip(written, nodes[len(leaves) :], strict=True))
        return unflatten(
            structure, [wrap(y, weak=x.weak) for x, y in zip(leaves, nodes, strict=False)]
        )


def checkpoint(function: Callable[..., Any]) -> Transformed:
    """Return the function in a form that reverse mode runs again, instead of keeping its values.

    Only what the function takes and captures is kept. Put it around the blocks of a deep model, or
    around the body of a long loop.

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> block = ccvnn.checkpoint(lambda x: np.sin(np.sin(x)))
    >>> ccvnn.grad(lambda x: block(block(x)))(0.0)
    array(1.)
    """
    check_callable(function, "checkpoint")
    return transformed(Checkpoint(function))
