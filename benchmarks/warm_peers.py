"""Imported once by the process from which PyTorch's and JAX's contenders are forked.

It starts no threads, and saves each of them several seconds of imports.
"""

import gc

import jax  # noqa: F401
import torch._inductor.compile_fx
import torch._inductor.cpu_vec_isa

torch._inductor.cpu_vec_isa.valid_vec_isa_list()
gc.freeze()  # so that neither pays for collecting the other's objects
