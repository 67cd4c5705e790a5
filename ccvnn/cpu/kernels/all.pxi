# Every kernel that is built once per instruction set, and the table that the executor reads.

cimport libc.math as libm
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.stdlib cimport labs
from libc.string cimport memcpy, memmove, memset

from ccvnn.cpu._abi cimport MAX_OPERANDS, Block
from ccvnn.cpu._chains cimport *  # no-cython-lint

include "simd.pxi"
include "bits.pxi"
include "maths.pxi"
include "special.pxi"
include "copy.pxi"
include "chain.pxi"
include "functions.pxi"
include "elementwise.pxi"
include "cast.pxi"
include "borrowed.pxi"
include "reduce.pxi"
include "indexing.pxi"
include "matmul.pxi"

vector_bytes = VECTOR_BYTES

# The addresses of the kernels for float32 and float64, and of those for every dtype.
real_kernels = {
    "hypot": <size_t>hypot_kernel,
    "logaddexp": <size_t>logaddexp_kernel,
    "power": <size_t>power_kernel,
    "accumulate add": <size_t>accumulate_kernel,
    "scatter add": <size_t>scatter_kernel,
    "reduce add": <size_t>sum_kernel,
    "reduce maximum": <size_t>max_kernel,
    "reduce minimum": <size_t>min_kernel,
    "contract": <size_t>contract_kernel,
    "small contract": <size_t>small_contract_kernel,
}
universal_kernels = {
    "cast": <size_t>cast_kernel,
    "ensure": <size_t>ensure_kernel,
    "staged": <size_t>staged_kernel,
    "where": <size_t>narrow_where_kernel,
}
# By form: those that only move values, and those that call a ufunc's loop.
copying_kernels = {
    "gather": <size_t>gather_kernel,
    "map": <size_t>copy_kernel,
    "scatter": <size_t>gather_kernel,
    "start": <size_t>fill_kernel,
}
borrowing_kernels = {
    "accumulate": <size_t>accumulate_kernel,
    "map": <size_t>map_kernel,
    "reduce": <size_t>reduce_kernel,
    "scatter": <size_t>scatter_kernel,
}
# By the bytes in a lane: for any block, and for one row of at most two vectors.
chain_kernels = {
    4: (<size_t>single_chain, <size_t>short_single_chain),
    8: (<size_t>double_chain, <size_t>short_double_chain),
}
