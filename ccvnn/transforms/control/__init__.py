"""Control flow: the public functions, and the rules of the ops that they record."""

from ccvnn.transforms.control.branching import cond, switch
from ccvnn.transforms.control.looping import scan, while_loop
from ccvnn.transforms.control.recomputing import checkpoint

__all__ = ["checkpoint", "cond", "scan", "switch", "while_loop"]
