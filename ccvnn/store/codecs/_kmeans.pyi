import numpy as np
from numpy.typing import NDArray

def cluster(
    values: NDArray[np.float64],
    ordered: NDArray[np.float64],
    block: int,
    means: NDArray[np.float64],
    indices: NDArray[np.uint8],
) -> None: ...
