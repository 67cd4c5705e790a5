"""Branches and loops."""

from typing import Any

from ccvnn.exchange.onnx.operators.table import operator
from ccvnn.exchange.onnx.values import known, only


@operator("If", raw=True)
def if_(condition: Any, *, then_branch: Any, else_branch: Any) -> tuple[Any, ...]:
    return tuple((then_branch if only(known(condition)) else else_branch)())
