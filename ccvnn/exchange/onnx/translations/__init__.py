"""Our primitives as ONNX's operators. Importing a family declares its translations."""

from ccvnn.exchange.onnx.translations import arithmetic, arranging, control, reductions, windows
from ccvnn.exchange.onnx.translations.writer import Writer

__all__ = ["Writer", "arithmetic", "arranging", "control", "reductions", "windows"]
