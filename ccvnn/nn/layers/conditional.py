"""A layer that chooses between two others."""

from typing import Any, Unpack

import numpy as np

from ccvnn.nn.layer import Layer, Options
from ccvnn.trace import located_errors
from ccvnn.trace.checks import require
from ccvnn.trace.tree import map_leaves
from ccvnn.transforms import switch, vmap


class Conditional(Layer):
    """``if_true(*inputs)`` if a condition holds, and otherwise ``if_false(*inputs)``.

    It is called as ``layer(condition, *inputs)``, and both models must give outputs of the same
    shapes and dtypes. With one boolean, only the chosen model runs. With one for each row, the
    models are mapped over the rows as by `vmap`. Either way, a model gets no gradient from what it
    was not chosen for, and no NaN.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import nn
    >>> x = np.array([[4.0], [-3.0]])
    >>> nn.Conditional(nn.Command(np.sqrt), nn.Command(np.square))(x > 0, x)
    array([[2.],
           [9.]])
    """

    def __init__(self, if_true: Layer, if_false: Layer, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        for branch in (if_true, if_false):
            if not isinstance(branch, Layer):
                with located_errors():
                    raise TypeError(f"Conditional takes two layers, not {branch!r}")
        self.if_true, self.if_false = if_true, if_false
        self.output_count = max(if_true.output_count, if_false.output_count)

    def forward(self, condition: Any, *inputs: Any) -> Any:
        if not condition.ndim:
            # The order in which they are traced is that of their tensors' ids.
            return switch(np.where(condition, 0, 1), [self.if_true, self.if_false], *inputs)
        rows = condition.shape[:1]
        shapes = [x.shape for x in inputs]
        require(
            condition.shape in (rows, (*rows, 1)) and all(each[:1] == rows for each in shapes),
            f"the condition is one boolean or one for each row, not {condition.shape} for {shapes}",
        )

        def of_row(condition: Any, *row: Any) -> Any:
            outputs = self.forward(condition.reshape(()), *[x[None] for x in row])
            return map_leaves(lambda y: y[0], outputs)

        return vmap(of_row)(condition, *inputs)
