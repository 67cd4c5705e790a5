"""Scaled dot-product attention. A region keeps each sequence's scores in cache."""

from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph.dim import is_surely_natural
from ccvnn.ops.activations import softmax
from ccvnn.ops.command import command, real
from ccvnn.trace import lift, wrap
from ccvnn.trace.functions.matrices import lower_triangle


@command("causal")
def attention(
    q: Any, k: Any, v: Any, scale: Any = None, mask: Any = None, causal: bool = False
) -> Any:
    """Return ``softmax(scale * q k^T + mask) v``, for each head.

    Parameters
    ----------
    q, k, v : arrays of shape [batch, length, heads, depth]
        `k` and `v` may have fewer heads than `q`, each serving that many neighbouring ones.
    scale : float, default ``1 / sqrt(depth)``
    mask : array that broadcasts to [batch, heads, query length, key length], optional
        Floats are added to the scores; booleans say which keys may be seen. A query that may see
        none gives zeros.
    causal : bool
        Whether a query sees only the keys up to its own place, the last ones being aligned.
    """
    q, k, v = map(real, (q, k, v))
    if not (
        q.ndim == k.ndim == v.ndim == 4
        and (k.shape[0], k.shape[3]) == (q.shape[0], q.shape[3])
        and k.shape[:3] == v.shape[:3]
        and k.shape[2] > 0
        and q.shape[2] % k.shape[2] == 0
    ):
        raise ValueError(
            "attention needs [batch, length, heads, depth] arrays that fit one another, not "
            f"{q.shape}, {k.shape} and {v.shape}"
        )
    (batch, queries, heads, depth), (_, keys, groups, _) = q.shape, k.shape
    result = np.result_type(q.dtype, k.dtype, v.dtype)
    q, k, v = (x.astype(np.promote_types(result, np.float32)) for x in (q, k, v))

    q = (q * (depth**-0.5 if scale is None else scale)).astype(k.dtype)
    q = q.reshape(batch, queries, groups, heads // groups, depth)
    scores = wrap(p.contract(q.node, "bighd", k.node, "bjgd", "bghij"))
    grouped, scores = scores.shape, scores.reshape(batch, heads, queries, keys)

    seen: Any = lower_triangle((queries, keys), keys - queries) if causal else None
    if mask is not None:
        mask = lift(mask)
        np.broadcast_to(mask, scores.shape)
        if mask.dtype != bool:
            scores, mask = scores + mask.astype(scores.dtype), mask != -np.inf
        seen = mask if seen is None else np.logical_and(mask, seen)
    if mask is None and (seen is None or is_surely_natural(keys - queries)):
        weights = softmax(scores if seen is None else np.where(seen, scores, -np.inf))
    else:
        any_seen = np.any(lift(seen), axis=-1, keepdims=True)
        hidden = np.where(any_seen, scores.dtype.type(-np.inf), 0)
        weights = softmax(np.where(seen, scores, hidden)) * any_seen

    mixed = p.contract(weights.reshape(grouped).node, "bghij", v.node, "bjgd", "bighd")
    return wrap(mixed).reshape(batch, queries, heads, v.shape[3]).astype(result)
