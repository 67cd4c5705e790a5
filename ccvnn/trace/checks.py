"""Checking the settings that users give."""

from typing import Any

from ccvnn.trace.user_code import located_errors


def require(condition: Any, message: str) -> None:
    """Raise ValueError, naming the user's line, unless the condition holds."""
    if not condition:
        with located_errors():
            raise ValueError(message)
