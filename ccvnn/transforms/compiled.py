"""Compiling functions."""

import functools
import inspect
import sys
import time
import timeit
from collections.abc import Callable, Iterable, Sequence
from types import MethodType
from typing import Any

from ccvnn import primitives as p
from ccvnn.compiler import Program, compile_graph
from ccvnn.compiler.layout import dense_strides
from ccvnn.compiler.profile import Profile, summarize
from ccvnn.compiler.report import describe
from ccvnn.cpu import Executable, threads
from ccvnn.graph import Graph, collector, postorder, substitute
from ccvnn.trace import NeedsValueError, Recording, Variable, active_trace, record
from ccvnn.trace.copies import SHARED_BYTES
from ccvnn.trace.recording import are_alike
from ccvnn.transforms._dispatch import Arguments, Compiled, Dispatcher
from ccvnn.transforms.cache import Cache

PROFILE_SECONDS = 0.2


class Jitted(Dispatcher):
    """A function that is traced once for each signature, compiled, and run without Python.

    Called while another function is being traced, it is simply inlined.
    """

    _finds_static_arrays = False  # by itself, which it could not do inside another's trace
    _moves_batches = False  # see trace/batches.py
    _runs_users_code = False  # whatever module its own function comes from

    def __init__(self, function: Callable[..., Any], static: Iterable[int | str] = ()) -> None:
        super().__init__(function, static)
        self._cache = Cache(self._programs)
        self._keeps_labels = self._runs_users_code or _keeps_labels(function)
        functools.update_wrapper(self, function, updated=())

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """Describe the program for these arguments: its regions, their kernels, and its memory.

        If the function has to be traced again at each call, the first line says why.
        """
        compiled, _ = self._look_up(args, kwargs)
        text, doubt = describe(compiled.executable.program), compiled.recording.doubt
        return f"traced again at each call, because {doubt}\n{text}" if doubt else text

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Run the program for a fifth of a second, and say where its time goes.

        Parameters and states that it would update are left as they are.
        """
        compiled, arguments = self._look_up(args, kwargs)
        executable, inputs = compiled.executable, compiled.inputs(arguments) + compiled.constants
        for i in compiled.recording.updates:
            inputs[i] = Variable(inputs[i]).array
        end = time.perf_counter() + PROFILE_SECONDS
        calls: list[float] = []
        times: Any = 0.0
        while len(calls) < 2 or time.perf_counter() < end:
            origins, each = executable.time(inputs)
            times += each.sum(0)
            calls.append(timeit.timeit(lambda: executable.run(inputs), number=1))
        return summarize(executable.program, sorted(calls)[len(calls) // 2], origins, times)

    def program(self, *args: Any, **kwargs: Any) -> Program:
        """Return the compiled program for these arguments, without running it."""
        return self._look_up(args, kwargs)[0].executable.program

    def graph(self, *args: Any, **kwargs: Any) -> Graph:
        """Return the traced graph for these arguments, before it is simplified."""
        return self._look_up(args, kwargs)[0].recording.graph

    def _compile(self, key: Any, arguments: Arguments) -> Compiled:
        signature = arguments.structure, arguments.signature()
        previous = recording = self._cache.recordings.get(signature)
        cause = self._cache.cause_of_trace(signature)
        if recording is None or not recording.is_current():
            recording = record(self.function, *signature, previous, self._moves_batches)
        target, old = threads.target, self._programs.get(key)
        if old and old.target is target and _serves(old.recording, recording):
            executable, constants = old.executable, old.constants
        else:
            graph, constants = self._without_large_constants(recording.graph)
            strides = [array.strides for array in arguments.arrays]
            executable = build(graph, strides, recording.updates, target)
        compiled = Compiled(recording, executable, constants, target, arguments)
        self._cache.keep(key, signature, compiled)
        self._cache.count_trace(self, recording.doubt or cause, self._calls)
        return compiled

    def _without_large_constants(self, graph: Graph) -> tuple[Graph, list[Any]]:
        """Make large constants the last inputs, so that no program needs a copy of its own."""
        inputs: dict[tuple[Any, ...], Any] = {}
        replacements = {}
        for node in () if self._takes_out else postorder(graph.outputs):
            if node.op is p.constant and node.size * node.dtype.itemsize >= SHARED_BYTES:
                if node.params not in inputs:
                    inputs[node.params] = p.placeholder(node.spec), p.constant.value(node)
                replacements[node] = inputs[node.params][0]
        outputs = tuple(substitute(graph.outputs, replacements))
        added = [node for node, _ in inputs.values()]
        return Graph((*graph.inputs, *added), outputs), [value for _, value in inputs.values()]

    def _adapts_to(self, error: Exception) -> bool:
        """Change so as to avoid an error, if that is possible, and say so."""
        return False

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (type(self), (self.function, self._static))

    def __repr__(self) -> str:
        return f"<compiled {getattr(self, '__qualname__', self.function)}>"


class Transformed(Jitted):
    """A transform's result, which compiles itself when it is called on arrays.

    Users cannot mark its arguments static, so integers become static if the function needs them.
    """

    _moves_batches = _runs_users_code = True

    @functools.cached_property
    def _for_each_integer(self) -> "Transformed":
        """The same function, for the calls in which a batch does not fit its array."""
        twin = Transformed(self.function)
        twin._integers_are_static = True
        return twin

    def _adapts_to(self, error: Exception) -> bool:
        if self._integers_are_static or not isinstance(error, NeedsValueError):
            return False
        self._integers_are_static = True
        return True


_transformed = functools.lru_cache(32)(Transformed)


def transformed(function: Callable[..., Any]) -> Transformed:
    """Wrap a transform. Recent ones are kept, so that ``grad(f)(x)`` in a loop compiles once."""
    try:
        hash(function)
    except TypeError:
        return Transformed(function)
    return Transformed(function) if active_trace.get() else _transformed(function)


@collector.paused()
def build(graph: Graph, strides: Sequence[Any], updates: Sequence[int], target: Any) -> Executable:
    """Compile and link a graph. Inputs beyond the given strides are C-contiguous."""
    rest = [dense_strides(x.shape, x.dtype.itemsize) for x in graph.inputs[len(strides) :]]
    return Executable(compile_graph(graph, [*strides, *rest], target, updates), target.threads)


def _keeps_labels(function: Callable[..., Any]) -> bool:
    """Say whether a function sees labels. Our own commands, losses and models take arrays."""
    owner = getattr(function, "__self__", function)
    if hasattr(owner, "_keeps_labels"):
        return owner._keeps_labels
    return not str(getattr(function, "__module__", None)).startswith("ccvnn.")


def _serves(old: Recording, new: Recording) -> bool:
    """Say whether one recording's program computes another."""
    return old.updates == new.updates and are_alike(old.graph, new.graph)


def check_callable(function: Any, name: str) -> None:
    """Refuse a transform's first argument if it is not a function."""
    if not callable(function):
        raise TypeError(f"{name} needs a function, not a {type(function).__name__}")


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    device: str = "cpu",
) -> Any:
    """Compile a NumPy function.

    The function is traced once for each signature: the structure of its arguments, and their
    shapes and dtypes. Python's floats and integers are inputs like arrays, so new values do not
    recompile. It is traced again if a value that it captured has changed, or cannot be checked.

    Parameters
    ----------
    function : callable
        Takes and returns arrays and numbers, in nested lists, tuples, dicts and dataclasses.
        If it is left out, `jit` returns a decorator.
    static_argnums, static_argnames : int, str or sequences of them
        Arguments that stay Python values in the trace. Each new value compiles again.
    device : {"cpu"}
        Where the function runs.

    Returns
    -------
    callable
        Returns new arrays on each call. Its ``explain(*args)`` describes the program.

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> ccvnn.jit(lambda x: np.sum(x * x))(np.arange(3.0))
    array(5.)
    """
    if device != "cpu":
        raise ValueError(f"there is no device {device!r}; the only one is 'cpu'")
    if function is None:
        return functools.partial(
            jit, static_argnums=static_argnums, static_argnames=static_argnames
        )
    check_callable(function, "jit")
    numbers = [static_argnums] if isinstance(static_argnums, int) else list(static_argnums)
    names = [static_argnames] if isinstance(static_argnames, str) else list(static_argnames)
    if numbers or names:
        return Jitted(function, static_arguments(function, numbers, names))
    is_ready = isinstance(function, Jitted) and function._finds_static_arrays
    return function if is_ready else Jitted(function)


def static_arguments(
    function: Callable[..., Any], numbers: list[int], names: list[str]
) -> set[int | str]:
    """Return both the position and the name of each, so that it is static however it is passed."""
    parameters = inspect.signature(function).parameters.values()
    positional = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    kinds = {x.kind for x in parameters}
    static: set[int | str] = set(names)
    for name in names:
        if name in positional:
            static.add(positional.index(name))
        elif inspect.Parameter.VAR_KEYWORD not in kinds and all(x.name != name for x in parameters):
            raise ValueError(f"static_argnames has {name!r}, which the function does not take")
    for i in numbers:
        if -len(positional) <= i < len(positional):
            static |= {i % len(positional), positional[i]}
        elif i >= 0 and inspect.Parameter.VAR_POSITIONAL in kinds:
            static.add(i)
        else:
            raise ValueError(f"static_argnums has {i}, but the function has no such argument")
    return static
