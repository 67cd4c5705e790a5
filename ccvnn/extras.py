"""Optional packages, imported where they are used. Any layer may import this module."""

import importlib
from typing import Any


def need(module: str, extra: str) -> Any:
    """Import and return a module that ``pip install ccvnn[extra]`` provides."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if (error.name or "").partition(".")[0] != package:
            raise  # it is installed, and lacks something of its own
        message = f"this needs {package}, which is not installed: pip install ccvnn[{extra}]"
        raise ModuleNotFoundError(message, name=package) from None
