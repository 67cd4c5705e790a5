from typing import Any

from numpy.typing import NDArray

class Stream:
    itemsize: int
    shape: tuple[int, int, int, int]
    def __init__(self, data: memoryview) -> None: ...
    def decode(self, out: NDArray[Any]) -> None: ...
