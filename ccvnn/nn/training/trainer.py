"""A compiled training step."""

from __future__ import annotations

import functools
import json
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ccvnn import mpi
from ccvnn import primitives as p
from ccvnn.nn import _topology, checkpoints, descriptions, naming, running
from ccvnn.nn.checkpoints import Arrays, Leeway
from ccvnn.nn.rows import NOTES, PREFIX, mark_of, notes_of, of_run, row_name
from ccvnn.nn.training.steps import SharedStep, Step, rows_in
from ccvnn.optim import Optimizer
from ccvnn.optim.optimizer import REMAINDER
from ccvnn.trace import Trace, Variable, begin_operation, lift, located_errors, wrap
from ccvnn.transforms.autodiff import Section
from ccvnn.transforms.compiled import check_callable
from ccvnn.transforms.derivatives import check_scalar

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer


class Restored(NamedTuple):
    """What is read from a saved run."""

    notes: dict[str, Any]
    values: Arrays  # for the rows of the models and the optimizer
    extra: Arrays
    descriptions: list[descriptions.Description]


def _ensure_finite(loss: Any, arrays: Sequence[Any]) -> Any:
    """Return a traced True, or make the call raise. A dot product sees any NaN in one pass."""
    widened = [x.astype(np.promote_types(x.dtype, np.float32)).node for x in arrays]
    squares = [wrap(p.contract(x, range(x.ndim), x, range(x.ndim), ())) for x in widened]
    message = "the loss or an update is not finite; the parameters are as before this step"
    return wrap(p.ensure((sum(squares, abs(loss)) < np.inf).node, FloatingPointError, message))


class Trainer:
    """Trains models on any loss.

    ``trainer.step(*batch)`` calls ``loss_fn(*batch)``, which may call and differentiate the models,
    moves their trainable parameters, and returns the loss from before the move. The whole step is
    one compiled program. If the loss or an update is not finite, or is about to overflow, it raises
    FloatingPointError, and nothing changes.

    Parameters
    ----------
    models : Layer or sequence of them
    loss_fn : callable
        The models run in training mode in it, unless it calls them with ``training=False``.
    optimizer : Optimizer
    has_aux : bool
        If true, `loss_fn` and `step` return a pair: the loss, and any other arrays.
    batch_weight : callable, optional
        Given the batch, says how much it counts when the optimizer accumulates gradients, and
        among the ranks' batches.
    comm : mpi4py communicator, optional
        Its ranks take each step together, each with its own rows, starting from rank 0's
        parameters. The loss is the mean of theirs, weighted by `batch_weight` or else by the
        length of the batch's first array.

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

    _ranks = mpi.ALONE
    _implies_training_mode = True
    _NOT_TRACED = ("step",)

    def __init__(
        self,
        models: Layer | Sequence[Layer],
        loss_fn: Callable[..., Any],
        optimizer: Optimizer,
        *,
        has_aux: bool = False,
        batch_weight: Callable[..., Any] | None = None,
        comm: Any = None,
    ) -> None:
        self.models = tuple(models) if isinstance(models, Sequence) else (models,)
        with located_errors():
            if not all(isinstance(model, _topology.Part) for model in self.models):
                raise TypeError(f"Trainer needs a model or a list of them, not {models!r}")
            check_callable(loss_fn, "Trainer")
            if not isinstance(optimizer, Optimizer):
                raise TypeError(f"expected an optimizer such as optim.Adam(), not {optimizer!r}")
            self._ranks = mpi.ranks_of(comm)
        self.loss_fn, self.optimizer = loss_fn, optimizer
        self.has_aux, self.batch_weight = has_aux, batch_weight
        self._draws: bool | None = None  # whether any layer does; known once the ranks agree
        self.step = self._new_step()

    def _new_step(self) -> Step:
        return (Step if self._ranks.size == 1 else SharedStep)(self._step)

    def _create_state(self) -> bool:
        if ready := hasattr(self.loss_fn, "_create_state") and self.loss_fn._create_state():
            self.optimizer.state(self._trained(), self._members)
        return ready

    def _agree(self) -> None:
        """Give every rank the state of rank 0."""
        if self._ranks.size > 1:
            rows = self._rows()
            outline = {row: (array.shape, array.dtype) for row, array in rows.items()}
            self._ranks.check_equal("the shapes or dtypes of their models or optimizers", outline)
            checkpoints.assign(rows, self._ranks.from_first(lambda: rows))
            self._draws = any(map(naming.counters, self.models))

    def _step(self, *batch: Any, **options: Any) -> Any:
        if not all(model.built for model in self.models):
            with Trace():  # a rehearsal, which creates the parameters
                self.loss_fn(*batch, **options)
        variables = list(self._trained().values())
        if not variables:
            raise ValueError("there is nothing to train: no parameter of the models is trainable")

        section = Section([variable.read().node for variable in variables])
        for variable, node in zip(variables, section.inputs, strict=True):
            variable.write(wrap(node))
        result = self._traced_loss(*batch, **options)
        if self.has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError("Trainer with has_aux=True needs a function that returns (loss, aux)")
        loss = result[0] if self.has_aux else result
        for model in self.models:  # so that freezing one takes effect, even if it was not called
            begin_operation().watch(model)
        check_scalar(loss, "Trainer")
        section.close([lift(loss).node])
        (value,) = section.outputs
        if value not in section._depends:
            raise ValueError("the loss has no gradient by any trainable parameter of the models")
        loss, weight = wrap(value), self.batch_weight(*batch, **options) if self.batch_weight else 1
        if isinstance(self._ranks, mpi.Several):
            share = lift(weight if self.batch_weight else rows_in((batch, options)))
            share = share.astype(value.dtype)
            sums = [share * loss, *map(wrap, section.pull([share.node]))]
            whole, *totals = self._ranks.totals([share, *sums])
            loss, *gradients = [
                (t / whole).astype(x.dtype) for t, x in zip(totals, sums, strict=True)
            ]
            weight = whole if self.batch_weight else 1
        else:
            gradients = [wrap(node) for node in section.pull([p.constant(1, value.dtype)])]
        check = functools.partial(_ensure_finite, loss)
        by_variable = dict(zip(variables, gradients, strict=True))
        finite = self.optimizer.update(by_variable, self._members, weight, check)
        loss = np.where(finite, loss, 0)
        return (loss, result[1]) if self.has_aux else loss

    def _traced_loss(self, /, *batch: Any, **options: Any) -> Any:
        layers = naming.trainability(self.models) if self._implies_training_mode else None
        shared, trained = mpi.training.set(self._ranks), running.in_training.set(layers)
        try:
            return self.loss_fn(*batch, **options)
        finally:
            mpi.training.reset(shared)
            running.in_training.reset(trained)

    def _named(self) -> Iterable[tuple[Layer, str | None]]:
        """Return each model with its name in a checkpoint."""
        several = len(self.models) > 1
        return [(model, str(i) if several else None) for i, model in enumerate(self.models)]

    def _trained(self) -> dict[str, Variable]:
        rows: dict[Variable, str] = {}
        for model, name in self._named():
            for key, variable in naming.variables(model, "t-", trainable=True).items():
                rows.setdefault(variable, row_name(key, name))
        return {row: variable for variable, row in rows.items()}

    def _members(self, choice: Any) -> list[Variable]:
        """Return the parameters that a key of an optimizer's `groups` stands for."""
        known = [pair for model in self.models for pair in naming.variables(model, "t-").items()]
        if isinstance(choice, str):
            found = [variable for key, variable in known if fnmatchcase(key, choice)]
        elif isinstance(choice, _topology.Part):
            found = list(naming.variables(choice, "t-").values())  # type: ignore[arg-type]
        elif hasattr(getattr(choice, "layer", None), "_referred"):
            found = choice.layer._referred()
        else:
            raise TypeError(f"a group is a pattern of ids, a layer or a .param(), not {choice!r}")
        if {variable for _, variable in known}.isdisjoint(found):
            raise ValueError(f"the optimizer's group {choice!r} has none of the parameters")
        return found

    def save(self, path: Any, *, rng: np.random.Generator | None = None) -> None:
        """Write all that training needs to go on: models, optimizer, dropout's state and `rng`.

        The file is also a checkpoint of each model: without a name if there is one model, and
        otherwise under the names "0", "1" and so on. On a rank other than 0 it does nothing.
        """
        self._save(path, rng, {}, {})

    def load(self, path: Any, *, rng: np.random.Generator | None = None) -> None:
        """Restore what `save` wrote, into built models and into `rng`, all or nothing.

        With a communicator, all the ranks call it, and rank 0 reads the file for them.
        """
        self._load(path, rng)

    def _rows(self) -> Arrays:
        rows: Arrays = {}
        for i, (model, name) in enumerate(self._named()):
            rows |= checkpoints.rows(model, name)
            for j, counter in enumerate(naming.counters(model)):
                rows[f"{PREFIX}random/{i}/{j}"] = counter.array
        state = self.optimizer.state(self._trained(), self._members)
        return rows | {f"{PREFIX}optimizer/{key}": array for key, array in state.items()}

    def _save(
        self, path: Any, rng: np.random.Generator | None, notes: dict[str, Any], extra: Arrays
    ) -> str:
        """Replace the run in a file, and return the mark of this save."""
        notes = notes | {"rng": rng and rng.bit_generator.state, "extra": list(extra)}
        text = json.dumps(notes, default=np.ndarray.tolist).encode()
        if not self._ranks.rank:
            with located_errors():
                rows = {row: x for row, x in self._rows().items() if row.startswith(PREFIX)}
            rows |= {f"{PREFIX}{key}": array for key, array in extra.items()}
            rows[NOTES] = np.frombuffer(text, np.uint8)
            with checkpoints.opened(path, "a") as store:
                for row in set(of_run(store)) - rows.keys():
                    del store[row]
                for model, name in self._named():
                    checkpoints.replace(store, model, name)
                for row, array in rows.items():
                    store.write(row, array, device=0)
        return mark_of(json.loads(text))

    def _read(self, path: Any, rng: np.random.Generator | None, needs: str) -> Restored:
        what = checkpoints.describe(path)
        with checkpoints.opened(path, "r") as store:
            notes = notes_of(store)
            if needs not in notes:
                raise ValueError(f"{what} has no training to resume; for parameters, use load")
            kind = notes["rng"] and notes["rng"]["bit_generator"]
            if rng is not None and kind != type(rng.bit_generator).__name__:
                raise ValueError(f"{what} has no state for this rng; it was saved with {kind}")
            found, faults = [], []
            for model, name in self._named():
                saved = checkpoints.saved_in(store, model, name)
                found.append(saved.description)
                faults += checkpoints.mismatches(model, saved, Leeway())
            rows = self._rows()
            # Runs that were saved in float16 without remainders start with none.
            zeros = {row: 0 * rows[row] for row in rows if f"/{REMAINDER}/" in row}
            source: Any = ChainMap(store, zeros)
            names = {row: row for row in rows}
            values = checkpoints.fitted(rows, names, source, what, others=faults)
            extra = {key: store[f"{PREFIX}{key}"] for key in notes["extra"]}
        return Restored(notes, values, extra, found)

    def _load(
        self, path: Any, rng: np.random.Generator | None, needs: str = "rng"
    ) -> tuple[dict[str, Any], Arrays]:
        notes, values, extra, found = self._ranks.from_first(lambda: self._read(path, rng, needs))
        for model, description in zip(self.models, found, strict=True):
            descriptions.adopt_columns(model, description)
            model._saves |= {mark_of(notes), *notes.get("saves", ())}
        rows = self._rows()
        prefix = f"{PREFIX}optimizer/"
        state = {
            row.removeprefix(prefix): values.pop(row) for row in rows if row.startswith(prefix)
        }
        self.optimizer.restore(self._trained(), self._members, state)
        checkpoints.assign(rows, values)
        if rng is not None:
            rng.bit_generator.state = notes["rng"]
        return notes, extra

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "step"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _draws=None)
        self.step = self._new_step()
