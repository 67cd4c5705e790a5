"""Dense layers, embeddings and attention."""

from typing import Any, Unpack

import numpy as np

from ccvnn import ops
from ccvnn import primitives as p
from ccvnn.nn.layers.base import (
    Rowwise,
    TensorOptions,
    Weighted,
    as_flag,
    only_input,
    uniform,
    whole,
)
from ccvnn.trace import wrap


class Dense(Weighted, Rowwise):
    """``x @ weight.T + bias``, over the last axis.

    The weight has shape ``[units, inputs]`` and starts uniform within ``sqrt(6 / inputs)``; the
    bias starts at 0.
    """

    def __init__(self, units: int, bias: bool = True, **options: Unpack[TensorOptions]) -> None:
        super().__init__(**options)
        self.units, self.bias = whole(units, "units"), as_flag(bias)

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, Any]:
        x = only_input(self, inputs)
        return self._affine(rng, x, (self.units, x.shape[-1]), self.bias * self.units)

    def forward(self, x: Any, *, weight: Any, bias: Any = None) -> Any:
        if x.shape[-1:] != weight.shape[1:]:
            raise ValueError(f"Dense was built for {weight.shape[1]} features, not shape {x.shape}")
        y = self._cast(x, weight) @ weight.T
        return y if bias is None else y + bias


class Embedding(Weighted, Rowwise):
    """``table[indices]``, for indices of any shape from 0 to ``rows - 1``; others raise IndexError.

    The table has shape ``[rows, width]`` and starts uniform within ``sqrt(6 / (rows + width))``.
    """

    def __init__(self, rows: int, width: int, **options: Unpack[TensorOptions]) -> None:
        super().__init__(**options)
        self.rows, self.width = whole(rows, "rows"), whole(width, "width")

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, Any]:
        shape = self.rows, self.width
        return {"table": uniform(rng, shape, 6 / sum(shape), self._dtype_for())}

    def forward(self, indices: Any, *, table: Any) -> Any:
        if indices.dtype.kind not in "iu":
            raise TypeError(f"Embedding needs integer indices, not {indices.dtype}")
        valid = p.ensure((indices >= 0).node, IndexError, "an Embedding's index is negative")
        return table[np.where(wrap(valid), indices, 0)]


class Attention(Weighted):
    """``softmax(scale * q @ k.T + mask) @ v`` for each head, on ``[batch, length, heads, depth]``.

    It is called as ``layer(q, k, v)`` or ``layer(q, k, v, mask)``, and has no weights for the
    queries, keys or values; see `ccvnn.ops.attention`.

    Parameters
    ----------
    scale : float, default ``1 / sqrt(depth)``
    causal : bool
        Whether a position is kept from seeing later ones.
    project : bool
        Whether to join the heads and apply a square dense layer, which gives
        ``[batch, length, heads * depth]``.
    bias : bool
        Whether that layer has a bias.
    """

    def __init__(
        self,
        scale: float | None = None,
        *,
        causal: bool = False,
        project: bool = False,
        bias: bool = True,
        **options: Unpack[TensorOptions],
    ) -> None:
        super().__init__(**options)
        self.scale = None if scale is None else float(scale)
        self.causal, self.project, self.bias = as_flag(causal), as_flag(project), as_flag(bias)

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, Any]:
        if len(inputs) not in (3, 4) or any(len(x.shape) != 4 for x in inputs[:3]):
            raise ValueError(
                "Attention takes q, k and v as [batch, length, heads, depth], and perhaps a mask, "
                f"not {', '.join(map(str, inputs))}"
            )
        width = inputs[0].shape[2] * inputs[2].shape[3]
        return (
            self._affine(rng, inputs[2], (width, width), self.bias * width) if self.project else {}
        )

    def forward(
        self, q: Any, k: Any, v: Any, mask: Any = None, *, weight: Any = None, bias: Any = None
    ) -> Any:
        q, k, v = (x.astype(self._dtype_for(x)) for x in (q, k, v))
        y = ops.attention(q, k, v, scale=self.scale, mask=mask, causal=self.causal)
        if weight is not None:
            y = y.reshape(*y.shape[:2], y.shape[2] * y.shape[3]) @ weight.T
        return y if bias is None else y + bias
