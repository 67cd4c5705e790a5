"""What is needed to list and copy the tensors of a file, whatever its format."""

from collections.abc import Iterator
from typing import Any, Protocol

from numpy.typing import NDArray

from ccvnn.store import Info


class Source(Protocol):
    """The part of `Store` that the other formats have too."""

    def __iter__(self) -> Iterator[str]: ...
    def info(self, name: str) -> Info: ...
    def read(self, name: str) -> NDArray[Any]: ...
