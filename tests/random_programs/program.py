"""A program as text, which runs on ccvnn or on the oracle, according to what its names mean."""

import dataclasses
import linecache

import numpy as np

TRANSFORMS = [
    "checkpoint",
    "cond",
    "jvp",
    "scan",
    "stop_gradient",
    "switch",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

# The last two arguments are an index and a factor of a matrix's column. Only faults use them.
FAULTY = (np.int64(10_000), np.float64(0))
REPAIRS = [(np.int64(0), np.float64(1)), (np.int64(-1), np.float64(2))]


@dataclasses.dataclass
class Program:
    seed: int
    source: str  # defines `program`, which returns a tuple
    arguments: list
    dtypes: list  # of the results, by NumPy's rules
    has_float32: bool
    has_derivatives: bool

    def function(self, transforms, numpy):
        """Define the function, with its transforms and its ``np`` taken from these two."""
        filename = f"<random program {self.seed}>"
        linecache.cache[filename] = (0, None, self.source.splitlines(keepends=True), filename)
        names = {name: getattr(transforms, name) for name in TRANSFORMS}
        names.update(np=numpy, __name__="random_program")
        exec(compile(self.source, filename, "exec"), names)
        return names["program"]

    def script(self):
        """Return a script that runs the program, from the root of the repository."""
        types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in self.arguments)
        return (
            "import numpy as np\n\n"
            f"from ccvnn import jit, {', '.join(TRANSFORMS)}\n"
            "from tests.random_programs import random_program\n\n\n"
            f"# {types}\n{self.source}\n\n"
            f"print(jit(program)(*random_program({self.seed}).arguments))"
        )
