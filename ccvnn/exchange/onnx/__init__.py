"""ONNX, both ways. The public name of this package is `ccvnn.onnx`."""

from ccvnn.extras import need

need("onnx", "onnx")

from ccvnn.exchange.onnx.model import Model, load  # noqa: E402
from ccvnn.exchange.onnx.saving import save  # noqa: E402

__all__ = ["Model", "load", "save"]
