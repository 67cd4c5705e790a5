"""A compiled training step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.nn.layer import Layer
from ccvnn.optim import Optimizer
from ccvnn.trace import Trace, begin_operation, lift, wrap
from ccvnn.transforms.autodiff import Section
from ccvnn.transforms.compiled import Jitted, check_callable
from ccvnn.transforms.derivatives import check_scalar


class Trainer:
    """Trains models on any loss.

    ``trainer.step(*batch)`` calls ``loss_fn(*batch)``, which may call and differentiate the models,
    moves their trainable parameters, and returns the loss from before the move. The whole step is
    one compiled program. If the loss is not finite it raises FloatingPointError, and nothing moves.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import nn, optim
    >>> net, x = nn.Dense(1), np.linspace(0, 1, 20)[:, None]
    >>> trainer = nn.Trainer(net, lambda x: np.mean((net(x) - 3 * x) ** 2), optim.Adam(0.1))
    >>> losses = [trainer.step(x) for _ in range(400)]
    >>> bool(losses[-1] < 1e-6)
    True
    """

    def __init__(
        self, models: Layer | Sequence[Layer], loss_fn: Callable[..., Any], optimizer: Optimizer
    ) -> None:
        self.models = tuple(models) if isinstance(models, Sequence) else (models,)
        if not all(isinstance(model, Layer) for model in self.models):
            raise TypeError(f"Trainer needs a model or a list of them, not {models!r}")
        check_callable(loss_fn, "Trainer")
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"Trainer needs an optimizer such as optim.Adam(), not {optimizer!r}")
        self.loss_fn = loss_fn
        self.optimizer = optimizer
        self.step = Jitted(self._step)

    def _step(self, *batch: Any, **options: Any) -> Any:
        if not all(model.built for model in self.models):
            with Trace():  # a rehearsal, which creates the parameters
                self.loss_fn(*batch, **options)
        each = [model.variables(only_trainable=True).values() for model in self.models]
        variables = list(dict.fromkeys(variable for found in each for variable in found))

        section = Section([variable.read().node for variable in variables])
        for variable, node in zip(variables, section.inputs, strict=True):
            variable.write(wrap(node))
        loss = self.loss_fn(*batch, **options)
        begin_operation()
        check_scalar(lift(loss), "Trainer")
        section.close([lift(loss).node])
        (value,) = section.outputs
        gradients = section.pull([p.constant(1, value.dtype)])
        self.optimizer.update(variables, [wrap(node) for node in gradients])

        message = "the loss is not finite; the parameters keep the values from before this step"
        finite = p.ensure(p.absolute(value) < np.inf, FloatingPointError, message)
        return wrap(p.where(finite, value, 0))
