"""Functions from functions: compilation and differentiation."""

from ccvnn.transforms.compiled import jit
from ccvnn.transforms.custom import stop_gradient
from ccvnn.transforms.derivatives import grad, jvp, value_and_grad, vjp

__all__ = ["grad", "jit", "jvp", "stop_gradient", "value_and_grad", "vjp"]
