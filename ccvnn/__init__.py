"""Compile, differentiate and train NumPy code, fast."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from ccvnn import jobs, ops
from ccvnn.cpu import get_num_threads, set_num_threads
from ccvnn.graph import Spec
from ccvnn.transforms import (
    checkpoint,
    cond,
    custom_vjp,
    grad,
    hessian,
    jacobian,
    jit,
    jvp,
    scan,
    stop_gradient,
    switch,
    value_and_grad,
    vjp,
    vmap,
    while_loop,
)

if TYPE_CHECKING:
    from ccvnn.exchange.bundles import Bundle, export
    from ccvnn.solvers import curve_fit, minimize, odeint
    from ccvnn.store import Store, load, save

# Importing our extensions has turned the GIL on, unless the user forbade that.
if not getattr(sys, "_is_gil_enabled", lambda: True)():
    raise ImportError("ccvnn needs the GIL: run Python without PYTHON_GIL=0 or -X gil=0")

__all__ = [
    "Bundle",
    "Spec",
    "Store",
    "checkpoint",
    "cond",
    "curve_fit",
    "custom_vjp",
    "export",
    "get_num_threads",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "load",
    "minimize",
    "odeint",
    "ops",
    "save",
    "scan",
    "set_num_threads",
    "stop_gradient",
    "switch",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

# Names whose module is imported at first use, which keeps `import ccvnn` quick.
_LAZY = {
    "mpi": "mpi",
    "Bundle": "exchange.bundles",
    "export": "exchange.bundles",
    "nn": "nn",
    "numpy": "numpy",
    "onnx": "onnx",
    "optim": "optim",
    "sklearn": "sklearn",
    "curve_fit": "solvers",
    "minimize": "solvers",
    "odeint": "solvers",
    "Store": "store",
    "load": "store",
    "save": "store",
    "store": "store",
}

jobs.abort_on_failure()


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ccvnn' has no attribute {name!r}")
    module = importlib.import_module(f"ccvnn.{_LAZY[name]}")
    return module if name == _LAZY[name] else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
