"""Training and evaluating a model on arrays."""

import operator
import sys
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from ccvnn.nn import losses
from ccvnn.nn.layer import Layer, generator
from ccvnn.nn.trainer import Trainer
from ccvnn.optim import Adam, Optimizer
from ccvnn.trace import located_errors
from ccvnn.trace.symbol import as_array
from ccvnn.transforms.compiled import Jitted


def _arrays(x: Any, y: Any, batch_size: int) -> list[NDArray[Any]]:
    """Return the inputs, then the targets."""
    with located_errors():
        arrays = [as_array(each) for each in (*(x if isinstance(x, tuple) else [x]), y)]
        if len({each.shape[:1] for each in arrays}) > 1 or not arrays[0].size or not arrays[0].ndim:
            shapes = ", ".join(str(each.shape) for each in arrays)
            raise ValueError(f"x and y need the same number of rows, at least one, not {shapes}")
        if operator.index(batch_size) < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
    return arrays


def _batches(rows: Any, batch_size: int) -> Iterator[Any]:
    return (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))


def fit(
    model: Layer,
    x: Any,
    y: Any,
    *,
    loss: str | losses.Loss = "mse",
    optimizer: Optimizer | None = None,
    epochs: int = 1,
    batch_size: int = 32,
    rng: Any = None,
    verbose: bool | None = None,
) -> dict[str, list[float]]:
    """Train on shuffled batches, building the model first if need be.

    Parameters
    ----------
    x : array, or a tuple with an array for each input
    y : array
    loss : {"mse", "cross_entropy"} or callable
        A function takes predictions and targets, and returns their mean loss.
    optimizer : Optimizer, default Adam()
    epochs, batch_size : int
    rng : seed or numpy.random.Generator, optional
        Decides the first parameters and the shuffling.
    verbose : bool, optional
        Whether to show a progress bar; by default only on a terminal.

    Returns
    -------
    dict
        Under "loss", each epoch's mean training loss.
    """
    data, measure, rng = _arrays(x, y, batch_size), losses.get(loss), generator(rng)
    if operator.index(epochs) < 0:
        raise ValueError(f"epochs cannot be negative: {epochs}")
    model.build(*data[:-1], rng=rng)

    def batch_loss(rows: Any, *data: Any) -> Any:
        *inputs, target = (each[rows] for each in data)
        return measure(model(*inputs, training=True), target)

    step = Trainer(model, batch_loss, optimizer or Adam()).step
    count, history, progress = len(data[0]), [], None
    if sys.stderr is not None and sys.stderr.isatty() if verbose is None else verbose:
        from tqdm import tqdm

        progress = tqdm(total=epochs, unit="epoch")
    try:
        for _ in range(epochs):
            batches = _batches(rng.permutation(count), batch_size)
            history.append(sum(float(step(rows, *data)) * len(rows) for rows in batches) / count)
            if progress is not None:
                progress.set_postfix(loss=history[-1], refresh=False)
                progress.update()
    finally:
        if progress is not None:
            progress.close()
    return {"loss": history}


def evaluate(
    model: Layer, x: Any, y: Any, *, loss: str | losses.Loss = "mse", batch_size: int = 1024
) -> float:
    """Return the mean loss over all rows, in test mode. The arguments are as for `fit`."""
    data, measure = _arrays(x, y, batch_size), losses.get(loss)
    batch_loss = Jitted(lambda *batch: measure(model(*batch[:-1]), batch[-1]))
    batches = zip(*[_batches(each, batch_size) for each in data], strict=True)
    return sum(float(batch_loss(*batch)) * len(batch[0]) for batch in batches) / len(data[0])
