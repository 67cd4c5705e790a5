from ccvnn.compiler.program import HostCall

largest_size: float
smallest_pivot: float

def is_small(step: HostCall) -> bool: ...
