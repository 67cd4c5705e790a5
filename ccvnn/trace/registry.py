"""Which of NumPy's functions and array methods can be traced, and by what."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[str, Any] = {}  # functions and properties
REFUSED: dict[Any, str] = {}  # functions and modules' names, with the reason


def implements(*functions: Any, method: str | None = None) -> Callable[[F], F]:
    """Declare what traces some NumPy functions, and perhaps the array method of that meaning."""

    def declare(implementation: F) -> F:
        # Python's own complaints about arguments then use the name that the user called.
        implementation.__qualname__ = name_of(functions[0]) if functions else f"ndarray.{method}"
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        if method:
            METHODS[method] = implementation
        return implementation

    return declare


def untraceable(function: Any) -> TypeError:
    """Return the error for a function that nothing traces."""
    reason = REFUSED.get(function) or REFUSED.get(getattr(function, "__module__", None))
    return TypeError(f"{name_of(function)} cannot be traced" + (f": {reason}" if reason else ""))


def name_of(function: Any) -> str:
    """Return a function's name as users write it."""
    if isinstance(function, tuple):  # a ufunc and one of its methods
        return f"{name_of(function[0])}.{function[1]}"
    module = getattr(function, "__module__", None)
    return f"{module}.{function.__name__}" if module else str(function.__name__)
