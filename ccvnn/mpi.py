"""The processes that train a model together, and how they exchange values without ever hanging."""

import atexit
import functools
import os
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ccvnn import primitives as p
from ccvnn.cpu import threads
from ccvnn.extras import need
from ccvnn.graph import Node
from ccvnn.primitives.host import Host
from ccvnn.trace import Variable, lift, wrap

__all__ = ["world"]

T = TypeVar("T")


def world() -> Any:
    """Return mpi4py's ``COMM_WORLD``. From now on, a rank that fails ends the whole job.

    All the ranks must call it. Without ``mpiexec`` there is just one.
    """
    ranks_of(comm := need("mpi4py.MPI", "mpi").COMM_WORLD)
    return comm


class Ranks:
    """The ranks of a job, of which the base class has only one. All must make the same calls."""

    rank, size = 0, 1

    def gather(self, value: T) -> list[T]:
        """Return each rank's value."""
        return [value]

    def from_first(self, function: Callable[[], T]) -> T:
        """Call a function on rank 0. Every rank returns its result, or raises its error."""
        return function()

    def check_equal(self, what: str, value: Any) -> None:
        """Raise on every rank if they differ in something that decides their exchanges."""
        if any(each != value for each in self.gather(value)):
            raise ValueError(f"the ranks differ in {what}, which must be the same on all")

    def mean(self, x: Any, axes: tuple[int, ...]) -> Any:
        """Trace the mean over some axes, among them the one that is shared out."""
        return np.mean(x, axes)

    def positions(self, length: Any) -> Any:
        """Trace the positions in the whole batch of an axis that is shared out."""
        return wrap(p.iota(length))


ALONE = Ranks()
training: ContextVar[Ranks] = ContextVar("training", default=ALONE)  # while a step is traced


class Several(Ranks):
    """The ranks of a communicator, on a duplicate that the user's own messages cannot reach.

    A rank that exits tells the next one how many exchanges it made. Of the ranks left waiting for
    a later exchange, at least one follows a rank that has gone, and that one aborts the job.
    """

    def __init__(self, comm: Any) -> None:
        self.rank, self.size, self._given, self._comm = comm.rank, comm.size, comm, comm.Dup()
        self._previous, self._next = (self.rank - 1) % self.size, (self.rank + 1) % self.size
        self._exchanges = 0
        self._exchanges_of_previous: int | None = None  # known once it has exited
        self._has_rows = True
        self._span = Variable(np.array([0, 1]))  # the batch's rows before ours, and ours
        atexit.register(self._leave)
        sys.excepthook = functools.partial(self._fail, sys.excepthook)
        threads.share_cpus(self.gather)

    def _wait(self, request: Any) -> None:
        self._exchanges += 1
        while not request.Test():
            if self._comm.iprobe(self._previous):
                self._exchanges_of_previous = self._comm.recv(source=self._previous)
            if (made := self._exchanges_of_previous) is not None and made < self._exchanges:
                print(f"ccvnn: rank {self._previous} has left; ending the job", file=sys.stderr)
                self._abort()
            os.sched_yield()

    def _leave(self) -> None:
        if not need("mpi4py.MPI", "mpi").Is_finalized():
            farewell = self._comm.isend(self._exchanges, self._next)
            if self._exchanges_of_previous is None:
                self._comm.recv(source=self._previous)
            farewell.wait()

    def _fail(self, report: Callable[..., Any], *error: Any) -> None:
        try:
            report(*error)
        finally:
            self._abort()

    def _abort(self) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        self._comm.Abort(1)

    def gather(self, value: T) -> list[T]:
        self._wait(self._comm.Ibarrier())
        return self._comm.allgather(value)

    def from_first(self, function: Callable[[], T]) -> T:
        result: Any = None
        error = None
        try:
            result = None if self.rank else function()
        except Exception as raised:
            error = raised
        outcomes = self.gather((result, error))
        result, error = outcomes[0] if self.rank else (result, error)
        if error is not None:
            raise error
        return result

    def begin_step(self, rows: int, locate: bool) -> None:
        """Say how many rows this rank has. With none, it adds nothing to the step's sums.

        With `locate` the ranks tell each other, which `positions` needs.
        """
        self._has_rows = rows > 0
        if locate:
            counts = self._add_up(rows * (np.arange(self.size) == self.rank))
            self._span.array[...] = counts[: self.rank].sum(), max(rows, 1)

    def _add_up(self, array: NDArray[Any]) -> NDArray[Any]:
        total = np.empty_like(array)
        self._wait(self._comm.Iallreduce(array if self._has_rows else np.zeros_like(array), total))
        return total

    def totals(self, values: Sequence[Any]) -> list[Any]:
        """Trace the sum of each value over the ranks, in one exchange and at least float32."""
        dtype = np.result_type(np.float32, *(value.dtype for value in values))
        packed = lift(np.concatenate([value.astype(dtype).ravel() for value in values]))
        (total,) = _total.results([packed.node], self)
        parts = np.split(wrap(total), np.cumsum([value.size for value in values[:-1]]))
        return [part.reshape(value.shape) for part, value in zip(parts, values, strict=True)]

    def mean(self, x: Any, axes: tuple[int, ...]) -> Any:
        total = np.sum(x, axes)
        total, count = self.totals([total, lift(total.dtype.type(x.size // total.size))])
        return total / count

    def positions(self, length: Any) -> Any:
        span: Any = self._span.read()
        return super().positions(length) + span[0] * length // span[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return ranks_of, (self._given,)


class Total(Host):
    """The sum over the ranks, which is linear and is its own transpose."""

    def on_host(self, node: Node) -> Callable[..., Any]:
        return functools.partial(self.function, *node.params)

    def push_all(self, node: Node, tangents: Sequence[Any]) -> Sequence[Node]:
        return self.results(tangents, *node.params)

    def pull_all(self, node: Node, cotangents: Sequence[Any]) -> Sequence[Node]:
        return self.results(cotangents, *node.params)


_total = Total("total_over_ranks", Several._add_up)


@functools.cache
def _attribute_key() -> int:
    return need("mpi4py.MPI", "mpi").Comm.Create_keyval()


def ranks_of(comm: Any) -> Ranks:
    """Return the ranks of an mpi4py communicator. None stands for this process alone."""
    if comm is None:
        return ALONE
    if not isinstance(comm, need("mpi4py.MPI", "mpi").Intracomm):
        raise TypeError(f"comm must be a communicator such as MPI.COMM_WORLD, not {comm!r:.60}")
    if comm.size == 1:
        return ALONE
    if comm.Get_attr(_attribute_key()) is None:
        comm.Set_attr(_attribute_key(), Several(comm))
    return comm.Get_attr(_attribute_key())
