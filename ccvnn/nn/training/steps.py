"""The compiled function behind `Trainer.step`, for one process and for several."""

from typing import Any

import numpy as np

from ccvnn.foreign import is_array, to_numpy
from ccvnn.nn.training.reuse import Reusing
from ccvnn.trace import active_trace
from ccvnn.trace.tree import flatten, map_leaves


class Step(Reusing):
    """Refuses a loss that captured live parameter arrays, which would silently get no gradient."""

    def _compile(self, key: Any, arguments: Any) -> Any:
        compiled = super()._compile(key, arguments)
        guards = compiled.recording.guards
        trained = self.function.__self__._trained().values()  # type: ignore[attr-defined]
        bits = [variable.array.view(f"u{variable.array.itemsize}") for variable in trained]
        held = []
        for _ in range(2):  # change the last bits, then change them back
            for each in bits:
                each ^= 1
            held.append(guards.hold())
        if held == [False, True]:
            del self._programs[key]
            raise ValueError(
                "the loss function uses parameter arrays from outside it, which would get no "
                "gradient. Call model.parameters() inside it, or take a .copy() to fix the values"
            )
        return compiled


class SharedStep(Step):
    """A step that several ranks take together, each on rows of its own."""

    def __call__(self, /, *batch: Any, **options: Any) -> Any:
        trainer = self.function.__self__  # type: ignore[attr-defined]
        if active_trace.get():
            raise TypeError("a step on several ranks cannot be called inside a compiled function")
        if not (rows := rows_in((batch, options))):
            # The others wait for this rank in each exchange, so it goes through the motions.
            batch, options = map_leaves(_stand_in, (batch, options))
        if trainer._draws is None:
            self.program(*batch, **options)  # which builds the models
            trainer._agree()
        trainer._ranks.begin_step(rows, locate=trainer._draws)
        return super().__call__(*batch, **options)


def rows_in(batch: Any) -> Any:
    """Return the length of a batch's first array, or 1 if it has none."""
    for leaf in filter(is_array, flatten(batch)[0]):
        if shape := (leaf if hasattr(leaf, "shape") else to_numpy(leaf)).shape:
            return shape[0]
    return 1


def _stand_in(leaf: Any) -> Any:
    """Return a row of zeros for an array without rows."""
    if is_array(leaf) and (array := to_numpy(leaf)).shape[:1] == (0,):
        return np.zeros((1, *array.shape[1:]), array.dtype)
    return leaf
