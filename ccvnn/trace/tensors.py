"""PyTorch's tensors and JAX's arrays on the CPU, which are checked by their contents."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

# PyTorch's methods in C whose result follows from their arguments, and which change nothing.
TORCH_READERS = frozenset(
    """abs clone contiguous cos cpu detach dim double exp flatten float int item log long max mean
    min numel numpy permute reshape sin size sqrt squeeze sum t to tolist transpose unbind unsqueeze
    view""".split()  # noqa: SIM905
)
_TORCH_PROTOCOLS = ("__array__", "__array_wrap__", "__iter__", "__len__")
_JAX_METHODS = ("jax._src.array", "jax._src.numpy.array_methods")


def only_reads(module: str | None, name: str) -> bool:
    """Say whether a Python function is a method that reads nothing but its arguments' contents."""
    if module == "torch._tensor":
        return name in _TORCH_PROTOCOLS
    return module in _JAX_METHODS and name != "apply"  # which calls the user's function


def is_readable_tensor(value: Any) -> bool:
    """Say whether `contents_of` shows all of a value's numbers."""
    kind, torch = type(value), sys.modules.get("torch")
    is_torch = torch is not None and kind in (torch.Tensor, torch.nn.Parameter)
    is_jax = kind.__name__ == "ArrayImpl" and kind.__module__.startswith("jaxlib.")
    return (is_torch or is_jax) and contents_of(value) is not _UNREADABLE


_UNREADABLE = np.empty(0, "V1")


def contents_of(tensor: Any) -> NDArray[Any]:
    """Return a view of a tensor, or an array that equals none if NumPy cannot have one."""
    try:
        if not hasattr(tensor, "detach"):
            return np.asarray(memoryview(tensor))
        # Not by `numpy()`, after which the tensor could never be resized.
        return _UNREADABLE if tensor.is_neg() else np.from_dlpack(tensor.detach())
    except (BufferError, RuntimeError, TypeError, ValueError):
        return _UNREADABLE
