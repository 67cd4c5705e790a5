from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import NDArray

from ccvnn.compiler import Target
from ccvnn.cpu import Executable
from ccvnn.trace import Argument, Recording

class Arguments:
    structure: tuple[Any, ...]
    arrays: list[NDArray[Any]]
    generators: list[Any] | None
    def signature(self) -> tuple[Argument | None, ...]: ...

class Compiled:
    recording: Recording
    executable: Executable
    target: Target
    constants: list[NDArray[Any]]
    is_lasting: bool
    def __init__(
        self,
        recording: Recording,
        executable: Executable,
        constants: list[NDArray[Any]],
        target: Target,
        arguments: Arguments,
    ) -> None: ...
    def inputs(self, arguments: Arguments) -> list[NDArray[Any]]: ...
    def run(self, inputs: list[NDArray[Any]]) -> Any: ...

class Dispatcher:
    function: Callable[..., Any]
    _programs: dict[Any, Compiled]
    _static: frozenset[int | str]
    _integers_are_static: bool
    _reads_lists: bool
    _takes_out: bool
    _keeps_labels: bool
    _calls: int
    def __init__(self, function: Callable[..., Any], static: Iterable[int | str]) -> None: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def _look_up(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Compiled, Arguments]: ...
