"""Tracing: NumPy code runs on symbols and leaves a graph."""

from ccvnn.trace import functions
from ccvnn.trace.context import Trace, active_trace, begin_operation
from ccvnn.trace.recording import Argument, Recording, record
from ccvnn.trace.symbol import Symbol, argument, is_weak, lift, node_of, result_type, wrap
from ccvnn.trace.user_code import NeedsValueError, located_errors
from ccvnn.trace.variable import Variable

__all__ = [
    "Argument",
    "NeedsValueError",
    "Recording",
    "Symbol",
    "Trace",
    "Variable",
    "active_trace",
    "argument",
    "begin_operation",
    "functions",
    "is_weak",
    "lift",
    "located_errors",
    "node_of",
    "record",
    "result_type",
    "wrap",
]
