"""RNN, GRU and LSTM: a cell for each, and one scan around it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ccvnn import primitives as p
from ccvnn.exchange.onnx.operators.elementwise import ACTIVATIONS
from ccvnn.exchange.onnx.operators.indexing import reversed_within
from ccvnn.exchange.onnx.operators.table import choose, operator
from ccvnn.trace import lift, wrap
from ccvnn.transforms import scan

_ACTIVATIONS: dict[str, Any] = {
    **{name.lower(): function for name, function in ACTIVATIONS.items()},
    "affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x),
    "softsign": lambda x: x / (1 + abs(x)),
    "tanh": lambda x: np.tanh(x),
    "thresholdedrelu": lambda x, alpha=1.0: np.where(x > alpha, x, 0),
}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Pass(NamedTuple):
    """What a cell has in one direction."""

    number: int
    weight: Any  # on the hidden state
    bias: Any
    activations: Sequence[Callable[..., Any]]
    clip: float | None

    def recalled(self, h: Any, gates: slice = slice(None)) -> Any:
        """Return the hidden state's share of some gates."""
        return h @ self.weight[gates].T + self.bias[gates]

    def activated(self, i: int, x: Any) -> Any:
        """Apply one of the activations to a gate."""
        return self.activations[i](x if self.clip is None else np.clip(x, -self.clip, self.clip))


def _activations(names: Sequence[str], alphas: Any, betas: Any) -> list[Callable[..., Any]]:
    """Deal the alphas and the betas, in order, to the activations that take them."""
    supply = {"alpha": list(alphas or ()), "beta": list(betas or ())}
    functions: list[Callable[..., Any]] = []
    for name in names:
        function = choose("activations", name.lower(), _ACTIVATIONS)
        taken = inspect.signature(function).parameters
        settings = {key: left.pop(0) for key, left in supply.items() if key in taken and left}
        functions.append(functools.partial(function, **settings))
    return functions


def _recur(
    cell: Callable[..., list[Any]],
    usual_activations: list[str],
    tensors: Sequence[Any],
    initial: Sequence[Any],
    *,
    activation_alpha: Any = None,
    activation_beta: Any = None,
    activations: Any = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Any, ...]:
    """Run a cell in each direction, and return the hidden states and then each last state.

    A cell takes a `_Pass`, the input's share of the gates, and the states. It returns new states.
    """
    lifted: list[Any] = [t if t is None else lift(t) for t in tensors]
    x, input_weights, weights, biases, lengths = lifted
    x = x.swapaxes(0, 1) if layout else x
    directions, count = choose("direction", direction, _BACKWARDS), len(usual_activations)
    names = activations or usual_activations * len(directions)
    functions = _activations(names, activation_alpha, activation_beta)
    zeros = np.broadcast_to(lift(x.dtype.type(0)), (x.shape[1], hidden_size or weights.shape[-1]))
    # Whether each sequence has each step.
    present = None if lengths is None else (wrap(p.iota(x.shape[0]))[:, None] < lengths)[..., None]

    def run(d: int, backwards: bool) -> list[Any]:
        both = np.zeros(2 * weights.shape[1], x.dtype) if biases is None else biases[d]
        input_bias, bias = np.split(both, 2)
        own = _Pass(d, weights[d], bias, functions[d * count :], clip)
        turned = backwards and lengths is not None

        def step(states: list[Any], inputs: Any) -> Any:
            gates, moves = inputs
            new = cell(own, gates, *states)
            if moves is None:
                return new, new[0]
            kept = [np.where(moves, *pair) for pair in zip(new, states, strict=True)]
            return kept, np.where(moves, new[0], 0)

        first = [zeros if s is None else s[:, d] if layout else s[d] for s in initial]
        gates = (reversed_within(x, lengths) if turned else x) @ input_weights[d].T + input_bias
        last, ys = scan(step, first, (gates, present), reverse=backwards and not turned)
        return [reversed_within(ys, lengths) if turned else ys, *last]

    ys, *lasts = zip(*[run(*each) for each in enumerate(directions)], strict=True)
    y = np.stack(ys, 1)
    return np.moveaxis(y, 2, 0) if layout else y, *[np.stack(each, layout) for each in lasts]


@operator("RNN")
def rnn(
    x: Any, w: Any, r: Any, b: Any = None, lengths: Any = None, h: Any = None, **options: Any
) -> Any:
    def cell(own: _Pass, gates: Any, h: Any) -> list[Any]:
        return [own.activated(0, gates + own.recalled(h))]

    return _recur(cell, ["Tanh"], (x, w, r, b, lengths), [h], **options)


@operator("GRU")
def gru(
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> Any:
    def cell(own: _Pass, gates: Any, h: Any) -> list[Any]:
        first, last = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
        shares = own.recalled(h) if linear_before_reset else own.recalled(h, first)
        update, reset = np.split(own.activated(0, gates[:, first] + shares[:, first]), 2, 1)
        recalled = reset * shares[:, last] if linear_before_reset else own.recalled(reset * h, last)
        return [(1 - update) * own.activated(1, gates[:, last] + recalled) + update * h]

    return _recur(cell, ["Sigmoid", "Tanh"], (x, w, r, b, lengths), [h], **options)


@operator("LSTM")
def lstm(
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    input_forget: int = 0,
    **options: Any,
) -> Any:
    def cell(own: _Pass, gates: Any, h: Any, c: Any) -> list[Any]:
        parts = np.split(gates + own.recalled(h), 4, 1)  # input, output, forget, candidate

        def gate(i: int, c: Any) -> Any:
            if peepholes is None:
                return own.activated(0, parts[i])
            return own.activated(0, parts[i] + np.split(peepholes[own.number], 3)[i] * c)

        admit = gate(0, c)
        c = (1 - admit if input_forget else gate(2, c)) * c + admit * own.activated(1, parts[3])
        return [gate(1, c) * own.activations[2](c), c]

    return _recur(cell, ["Sigmoid", "Tanh", "Tanh"], (x, w, r, b, lengths), [h, c], **options)
