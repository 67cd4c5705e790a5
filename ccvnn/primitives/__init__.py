"""The ops that graphs are made of. Each is declared once: shape, axis map, derivative, batching."""

from ccvnn.primitives.arithmetic import (
    absolute,
    add,
    cos,
    divide,
    equal,
    exp,
    less,
    less_equal,
    log,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    minus,
    minus_product,
    multiply,
    negative,
    not_equal,
    plus,
    power,
    product_minus,
    product_plus,
    relu,
    sigmoid,
    sign,
    sin,
    softplus,
    sqrt,
    square,
    subtract,
    tanh,
)
from ccvnn.primitives.assembly import assemble
from ccvnn.primitives.base import CORE, Axes, Cotangent, Loops, Primitive, broadcast_shapes
from ccvnn.primitives.batching import batch, batch_where_needed, inline_batched
from ccvnn.primitives.contraction import contract
from ccvnn.primitives.control import (
    Loop,
    OpenLoop,
    Parts,
    Switch,
    branch,
    enclose,
    is_stack,
    map_stacks,
    may_fail,
    recall,
)
from ccvnn.primitives.elementwise import (
    BOOL,
    Elementwise,
    Slope,
    alias,
    cast,
    copy,
    ensure,
    settle,
    stop_gradient,
    where,
)
from ccvnn.primitives.host import Host, argsort, exponent, searchsorted, sort
from ccvnn.primitives.indexing import (
    cumsum,
    flip,
    gather,
    iota,
    last_writers,
    put,
    put_add,
    scatter_add,
    scatter_max,
)
from ccvnn.primitives.leaves import constant, placeholder, scalar_value, size
from ccvnn.primitives.linalg import cholesky, det, eigh, inv, slogdet, solve
from ccvnn.primitives.linear import full
from ccvnn.primitives.reductions import Reduction, reduce_max, reduce_min, reduce_sum, unbroadcast
from ccvnn.primitives.results import Call, Multiple, result
from ccvnn.primitives.running import reduce_prod, running
from ccvnn.primitives.special import Special, erf, erfc, gammaln, ndtr
from ccvnn.primitives.ufuncs import (
    clip,
    expm1,
    floor,
    isfinite,
    isinf,
    isnan,
    log1p,
    logaddexp,
    magnitude,
)
from ccvnn.primitives.views import (
    Span,
    Strides,
    View,
    Window,
    along,
    broadcast,
    crop,
    move_axis,
    reshape,
    restride,
    transpose,
    whole,
)
