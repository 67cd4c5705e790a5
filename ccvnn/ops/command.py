"""What makes a compiled function a command."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ccvnn.trace import active_trace, is_weak, lift, located_errors, wrap
from ccvnn.trace.functions.arguments import deliver
from ccvnn.transforms.compiled import Jitted, static_arguments
from ccvnn.transforms.derivatives import Linearized


class Command(Jitted):
    """A compiled function of arrays that returns one array.

    ``command(*inputs, out=array)`` writes the result into `out`, as a ufunc does, and is right
    however that overlaps the inputs.

    ``command.backward(g, *inputs)`` returns a tuple with the gradient for each input that is an
    array, given the gradient `g` of the result. None stands for a `g` of ones.
    """

    def __init__(self, function: Callable[..., Any], settings: tuple[str, ...]) -> None:
        @functools.wraps(function)
        def traced(*args: Any, **kwargs: Any) -> Any:
            return lift(function(*args, **kwargs))

        super().__init__(traced, static_arguments(function, [], list(settings)) if settings else ())
        shifted = [where + 1 if isinstance(where, int) else where for where in self._static]
        self.backward = Jitted(self._backward, shifted)
        self._reads_lists = self.backward._reads_lists = self._takes_out = True

    def _backward(self, g: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        inputs = [i for i, x in enumerate(args) if i not in self._static and x is not None]
        chosen = [i for i in inputs if not is_weak(args[i])] or inputs
        dtype = self.function(*args, **kwargs).dtype
        real = dtype if dtype.kind == "f" else np.float64
        primals = [x if (x := lift(args[i])).dtype.kind == "f" else x.astype(real) for i in chosen]

        def function(*primals: Any) -> Any:
            replaced = dict(zip(chosen, primals, strict=True))
            return self.function(*[replaced.get(i, x) for i, x in enumerate(args)], **kwargs)

        traced = Linearized(function, primals, self.function.__name__)
        return traced.pull(np.broadcast_to(lift(1.0 if g is None else g), traced.value.shape))

    def _call_into(self, *args: Any, out: Any, **kwargs: Any) -> Any:
        if out is None:
            return self(*args, **kwargs)
        if active_trace.get():
            return deliver(self.function(*args, **kwargs).node, out)
        compiled, arguments = self._look_up(args, kwargs)
        (result,), inputs = compiled.executable.program.outputs, arguments.arrays
        if (
            type(out) is np.ndarray
            and (out.dtype, out.shape, out.strides) == (result.dtype, result.shape, result.strides)
            and out.flags.behaved
            and not any(np.may_share_memory(out, x) for x in inputs)
        ):
            return compiled.executable.run(inputs, [out])[0]
        with located_errors():
            if not isinstance(out, np.ndarray):
                raise TypeError(f"out must be a NumPy array, not a {type(out).__name__}")
            if np.broadcast_shapes(result.shape, out.shape) != out.shape:
                raise ValueError(f"out has shape {out.shape}, but the result has {result.shape}")
            np.copyto(out, compiled.run(inputs))
        return out


def command(*settings: str) -> Callable[[Callable[..., Any]], Command]:
    """Declare a command. The arguments named in `settings` stay Python values."""
    return lambda function: Command(function, settings)


def real(x: Any) -> Any:
    """Return a value as the float that a ufunc such as np.exp would take it for."""
    x = lift(x)
    return wrap(x.node).astype(np.result_type(x.dtype, np.float16))


def in_single_precision(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a function its first argument as a float. float16 is computed in float32."""

    @functools.wraps(function)
    def widened(x: Any, *args: Any, **kwargs: Any) -> Any:
        x = real(x)
        result = function(x.astype(np.promote_types(x.dtype, np.float32)), *args, **kwargs)
        return result.astype(x.dtype) if x.dtype == np.float16 else result

    return widened
