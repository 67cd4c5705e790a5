"""The processes that train a model together, and how they exchange values without ever hanging."""

import atexit
import functools
import itertools
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ccvnn import jobs
from ccvnn import primitives as p
from ccvnn.cpu import threads
from ccvnn.extras import need
from ccvnn.graph import Node
from ccvnn.primitives.host import Host
from ccvnn.trace import Trace, Variable, begin_operation, lift, wrap

__all__ = ["world"]

T = TypeVar("T")


def _mpi() -> Any:
    return need("mpi4py.MPI", "mpi")


def world() -> Any:
    """Return mpi4py's ``COMM_WORLD``. From now on, no call of ours waits for a rank that has left.

    All the ranks must call it. Without ``mpiexec`` there is just one.
    """
    ranks_of(comm := _mpi().COMM_WORLD)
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


def _end_job(reason: str) -> None:
    print(f"ccvnn: {reason}; ending the job", file=sys.stderr)
    jobs.abort()


_PURPOSE_TAG = 2  # 0 and 1 are those of farewells
_channels: list["Channel"] = []  # that are open


class Channel:
    """Exchanges among the ranks of a communicator, on a duplicate that the user cannot reach.

    Before an exchange each rank tells the next what it is for, so ranks that have gone different
    ways are found out. A rank that exits sends every other a farewell. No rank is ever two
    exchanges ahead, so the farewell's tag need only say whether its sender made an odd number.
    """

    def __init__(self, given: Any) -> None:
        self.exchanges = 0  # that are complete
        self._comm, request = given.Idup()
        while not request.Test():
            for channel in _channels:
                channel._check_present(given)
            os.sched_yield()
        _channels.append(self)

    def _check_present(self, other: Any) -> None:
        """End the job if a member of another communicator has said farewell on this one."""
        ours, theirs = self._comm.group, other.group
        for rank in theirs.Translate_ranks(None, ours):
            if rank >= 0 and any(self._comm.Iprobe(rank, tag) for tag in (0, 1)):
                _end_job(f"rank {rank} has left")
        ours.Free()
        theirs.Free()

    def _wait(self, request: Any) -> None:
        while not request.Test():
            if self._comm.Iprobe(tag=self.exchanges % 2):
                self._comm.Probe(tag=self.exchanges % 2, status=(status := _mpi().Status()))
                _end_job(f"rank {status.source} has left")
            os.sched_yield()

    def _exchange(self, purpose: str, start: Callable[[], Any]) -> None:
        if not (comm := self._comm):
            raise ValueError("the communicator has been freed")
        ours, theirs = zlib.crc32(purpose.encode()).to_bytes(4), bytearray(4)
        previous = (comm.rank - 1) % comm.size
        sending = comm.Isend(ours, (comm.rank + 1) % comm.size, _PURPOSE_TAG)
        self._wait(comm.Irecv(theirs, previous, _PURPOSE_TAG))
        if theirs != ours:
            _end_job(
                f"ranks {previous} and {comm.rank} have come to different exchanges. All must make "
                "the same calls, and take the same branches wherever there is a BatchNorm"
            )
        self._wait(start())
        sending.Wait()
        self.exchanges += 1

    def gather(self, value: T) -> list[T]:
        """Return each rank's value."""
        self._exchange("gather", self._comm.Ibarrier)
        return self._comm.allgather(value)

    def add_up(self, array: NDArray[Any], purpose: str) -> NDArray[Any]:
        """Return the sum of the ranks' arrays."""
        total = np.empty_like(array)
        purpose = f"{purpose} {array.dtype.char} {array.shape}"
        self._exchange(purpose, lambda: self._comm.Iallreduce(array, total))
        return total

    def leave(self) -> None:
        """Say farewell. Waiting for an answer would keep ``python -m mpi4py`` from aborting."""
        for rank in range(self._comm.size):
            if rank != self._comm.rank:
                self._comm.Isend(b"", rank, self.exchanges % 2).Free()

    def close(self) -> None:
        """Free the duplicate, of which MPI has room for only a few thousand."""
        if self in _channels:  # otherwise MPI is shutting down
            _channels.remove(self)
            self._comm.Free()


@atexit.register
def _leave() -> None:
    while _channels:
        _channels.pop().leave()


class Several(Ranks):
    """The ranks of a communicator."""

    def __init__(self, comm: Any) -> None:
        jobs.abort_on_failure()  # again, in case the user has put in a hook of their own
        self.rank, self.size, self._given, self.channel = comm.rank, comm.size, comm, Channel(comm)
        self._has_rows = True
        self._span = Variable(np.array([0, 1]))  # the batch's rows before ours, and ours
        self._numbers: WeakKeyDictionary[Trace, Iterator[int]] = WeakKeyDictionary()
        threads.share_cpus(self.gather)

    def gather(self, value: T) -> list[T]:
        return self.channel.gather(value)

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
            counts = self._add_up(rows * (np.arange(self.size) == self.rank), "rows")
            self._span.array[...] = counts[: self.rank].sum(), max(rows, 1)

    def _add_up(self, array: NDArray[Any], purpose: str) -> NDArray[Any]:
        return self.channel.add_up(array if self._has_rows else np.zeros_like(array), purpose)

    def totals(self, values: Sequence[Any]) -> list[Any]:
        """Trace the sum of each value over the ranks, in one exchange and at least float32."""
        dtype = np.result_type(np.float32, *(value.dtype for value in values))
        packed = lift(np.concatenate([value.astype(dtype).ravel() for value in values]))
        number = next(self._numbers.setdefault(begin_operation(), itertools.count()))
        (total,) = _total.results([packed.node], self, f"total {number}")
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
    """The sum over the ranks, which is linear and is its own transpose.

    Its params are the ranks, and a purpose that tells it from the step's other sums.
    """

    class Params(NamedTuple):
        ranks: "Several"
        purpose: str

    def on_host(self, node: Node) -> Callable[..., Any]:
        ranks, purpose = node.params.ranks, node.params.purpose
        return functools.partial(self.function, ranks, purpose=purpose)

    def push_all(self, node: Node, tangents: Sequence[Any]) -> Sequence[Node]:
        ranks, purpose = node.params.ranks, node.params.purpose
        return self.results(tangents, ranks, f"tangent of {purpose}")

    def pull_all(self, node: Node, cotangents: Sequence[Any]) -> Sequence[Node]:
        ranks, purpose = node.params.ranks, node.params.purpose
        return self.results(cotangents, ranks, f"cotangent of {purpose}")


_total = Total("total_over_ranks", Several._add_up)


@functools.cache
def _attribute_key() -> int:
    """Return the key under which a communicator keeps its `Several`, until it is freed."""
    communicators = _mpi().Comm
    # MPI.Finalize() begins by deleting the attributes of COMM_SELF.
    _mpi().COMM_SELF.Set_attr(communicators.Create_keyval(delete_fn=lambda *_: _leave()), None)
    return communicators.Create_keyval(delete_fn=lambda comm, key, ranks: ranks.channel.close())


def ranks_of(comm: Any) -> Ranks:
    """Return the ranks of an mpi4py communicator. None stands for this process alone."""
    if comm is None:
        return ALONE
    if not isinstance(comm, _mpi().Intracomm):
        raise TypeError(f"comm must be a communicator such as MPI.COMM_WORLD, not {comm!r:.60}")
    if comm.size == 1:
        return ALONE
    if comm.Get_attr(_attribute_key()) is None:
        comm.Set_attr(_attribute_key(), Several(comm))
    return comm.Get_attr(_attribute_key())
