"""Functions from functions: compilation, differentiation and batching."""

from ccvnn.transforms import constants  # noqa: F401
from ccvnn.transforms.batching import vmap
from ccvnn.transforms.compiled import jit
from ccvnn.transforms.control import checkpoint, cond, scan, switch, while_loop
from ccvnn.transforms.custom import custom_vjp, stop_gradient
from ccvnn.transforms.derivatives import grad, jvp, value_and_grad, vjp
from ccvnn.transforms.jacobians import hessian, jacobian

__all__ = [
    "checkpoint",
    "cond",
    "custom_vjp",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "scan",
    "stop_gradient",
    "switch",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
