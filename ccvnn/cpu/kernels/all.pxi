# Every kernel that is built once per instruction set, and the table that the executor reads.

cimport libc.math as libm
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy, memmove, memset

from ccvnn.cpu._abi cimport MAX_OPERANDS, Block

include "simd.pxi"
include "maths.pxi"
include "special.pxi"
include "copy.pxi"
include "loops.pxi"
include "elementwise.pxi"
include "cast.pxi"
include "reduce.pxi"
include "matmul.pxi"

vector_bytes = VECTOR_BYTES

# The addresses of the kernels for float32 and float64, and of those for every dtype.
real_kernels = {
    "negative": <size_t>negative_kernel,
    "absolute": <size_t>absolute_kernel,
    "square": <size_t>square_kernel,
    "relu": <size_t>relu_kernel,
    "sqrt": <size_t>sqrt_kernel,
    "exp": <size_t>exp_kernel,
    "log": <size_t>log_kernel,
    "tanh": <size_t>tanh_kernel,
    "sigmoid": <size_t>sigmoid_kernel,
    "log1p": <size_t>log1p_kernel,
    "softplus": <size_t>softplus_kernel,
    "erf": <size_t>erf_kernel,
    "erfc": <size_t>erfc_kernel,
    "ndtr": <size_t>ndtr_kernel,
    "power": <size_t>power_kernel,
    "clip": <size_t>clip_kernel,
    "sin": <size_t>sin_kernel,
    "cos": <size_t>cos_kernel,
    "add": <size_t>add_kernel,
    "subtract": <size_t>subtract_kernel,
    "multiply": <size_t>multiply_kernel,
    "divide": <size_t>divide_kernel,
    "maximum": <size_t>maximum_kernel,
    "minimum": <size_t>minimum_kernel,
    "product_plus": <size_t>product_plus_kernel,
    "product_minus": <size_t>product_minus_kernel,
    "minus_product": <size_t>minus_product_kernel,
    "less": <size_t>less_kernel,
    "less_equal": <size_t>less_equal_kernel,
    "equal": <size_t>equal_kernel,
    "not_equal": <size_t>not_equal_kernel,
    "reciprocal": <size_t>reciprocal_kernel,
    "sign": <size_t>sign_kernel,
    "reduce add": <size_t>sum_kernel,
    "reduce maximum": <size_t>max_kernel,
    "reduce minimum": <size_t>min_kernel,
    "contract": <size_t>contract_kernel,
}
universal_kernels = {
    "cast": <size_t>cast_kernel,
    "copy": <size_t>copy_kernel,
    "fill": <size_t>fill_kernel,
    "staged": <size_t>staged_kernel,
    "where": <size_t>where_kernel,
}
