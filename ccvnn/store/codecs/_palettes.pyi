from typing import Any

import numpy as np
from numpy.typing import NDArray

def unpack(data: memoryview, bits: int, block: int, out: NDArray[Any]) -> None: ...
def pack(
    palettes: NDArray[np.uint8],
    indices: NDArray[np.uint8],
    bits: int,
    block: int,
    out: NDArray[np.uint8],
) -> None: ...
