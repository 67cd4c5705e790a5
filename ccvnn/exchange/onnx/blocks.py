"""ONNX graphs and function bodies as plain data that can be traced."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ccvnn.exchange.onnx.operators import find

_READS_NO_VALUES = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}  # from this input on


class Step(NamedTuple):
    """A node. It is one of our operators, unless `expand` gives its body for some inputs."""

    kind: str
    name: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    expand: Block | Callable[[Sequence[Any]], Block] | None

    def run(self, scope: Mapping[str, Any]) -> Sequence[Any]:
        """Return the outputs."""
        inputs = [scope[name] if name else None for name in self.inputs]
        if self.expand is not None:
            body = self.expand if isinstance(self.expand, Block) else self.expand(inputs)
            return body.run([*inputs, *[None] * (len(body.inputs) - len(inputs))], {})
        attributes = {
            name: Subgraph(value, scope) if isinstance(value, Block) else value
            for name, value in self.attributes.items()
        }
        operator = find(self.kind, self.opset)
        assert operator is not None
        return operator(inputs, attributes)

    def __str__(self) -> str:
        return f"{self.kind} {self.name or ', '.join(self.outputs)!r}"


class Block(NamedTuple):
    """A graph, or the body of a function."""

    inputs: tuple[str, ...]
    constants: dict[str, Any]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]

    def run(self, inputs: Sequence[Any], outer: Mapping[str, Any]) -> list[Any]:
        """Return the outputs. `outer` has the names that the block does not define."""
        if len(inputs) != len(self.inputs):
            raise ValueError(f"a graph of {len(self.inputs)} inputs is given {len(inputs)}")
        own = self.constants | dict(zip(self.inputs, inputs, strict=True))
        scope = ChainMap(own, outer)  # type: ignore[arg-type]
        for step in self.steps:
            try:
                results = step.run(scope)
                if any(step.outputs[len(results) :]):
                    raise ValueError(f"it has {len(results)} outputs, not {len(step.outputs)}")
            except (TypeError, ValueError, NotImplementedError) as error:
                raise _located(error, step) from error.__cause__
            except (ArithmeticError, AttributeError, LookupError) as error:
                raise ValueError(f"{step} cannot take these inputs: {error}") from error
            own.update(zip(step.outputs, results, strict=False))
        return [scope.get(name) for name in self.outputs]

    def deciding_shapes(self) -> set[str]:
        """Return the names whose values are sure to be needed while tracing."""
        needed: set[str] = set()
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs[: _READS_NO_VALUES.get(step.kind)])
            if isinstance(step.expand, Block):
                inner, pairs = (
                    step.expand.deciding_shapes(),
                    zip(step.inputs, step.expand.inputs, strict=False),
                )
                needed.update(name for name, formal in pairs if formal in inner)
            elif operator := find(step.kind, step.opset):
                needed.update(name for i, name in enumerate(step.inputs) if i in operator.static)
            for value in step.attributes.values():
                needed.update(value.deciding_shapes() if isinstance(value, Block) else ())
            needed.discard("")
        return needed

    def untrained(self) -> set[str]:
        """Return the names of statistics and the like, which training must leave alone."""
        return {
            name
            for step in self.steps
            if step.expand is None and (operator := find(step.kind, step.opset))
            for i, name in enumerate(step.inputs)
            if i in operator.untrained
        }


class Subgraph(NamedTuple):
    """A branch or a loop's body, with the values around it."""

    block: Block
    scope: Mapping[str, Any]

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.block.run(inputs, self.scope)


def _located(error: Exception, step: Step) -> Exception:
    if isinstance(error, IndexError):  # NumPy's AxisError, which words its own message
        return ValueError(f"{step}: {error}")
    error.args = (f"{step}: {error}",)
    return error
