import numpy as np
from numpy.typing import NDArray

def scale_to_16_bits(
    integers: NDArray[np.int8], scales: NDArray[np.float32], half: bool, out: NDArray[np.uint16]
) -> None: ...
def unpack(
    data: memoryview,
    size: int,
    v_bits: int,
    m_bits: int,
    c_bits: int,
    a: int,
    b: int,
    d: int,
    is_signed: bool,
    out: NDArray[np.int8],
) -> None: ...
def quantize(
    values: NDArray[np.float64],
    digits: int,
    least: float,
    greatest: float,
    integers: NDArray[np.int8],
    scales: NDArray[np.float64],
) -> None: ...
