"""Compiling a program's generated routines with LLVM, and freeing their code with the program."""

import functools
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

from ccvnn.cpu import library
from ccvnn.cpu.native.ir import Function

FEATURES = {
    "baseline": "",
    "avx2": "+avx2,+fma",
    "avx512": "+avx2,+fma,+avx512f,+avx512dq,+avx512bw,+avx512vl",
}

# Held across a fork, so that no child inherits LLVM, or llvmlite's own lock, in mid-use.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@functools.cache
def llvm() -> ModuleType | None:
    """Return llvmlite's binding, or None if it is not installed."""
    with _lock:
        try:
            from llvmlite import binding
        except ImportError:
            return None
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        return binding


class Compiled:
    """Compiled functions. Their addresses are good for as long as this object lives."""

    def __init__(self, functions: Sequence[Function]) -> None:
        # A region's last tile is often served by the same code as the others.
        texts = [function.text("any") for function in functions]
        distinct = dict(zip(texts, functions, strict=True))
        names = {text: f"routine{i}" for i, text in enumerate(distinct)}
        binding = llvm()
        assert binding
        with _lock:
            target = binding.Target.from_triple(binding.get_process_triple())
            machine = target.create_target_machine(features=FEATURES[library.instruction_set])
            context = binding.create_context()  # the global one would keep every constant for ever
            source = _text([*distinct.values()], names.values(), binding.get_host_cpu_name())
            module = binding.parse_assembly(source, context)
            _keep_variables_in_registers(binding, module, machine)
            engine = binding.create_mcjit_compiler(module, machine)
            engine.finalize_object()
            self.addresses: list[int] = [engine.get_function_address(names[x]) for x in texts]
        # At exit another thread may still be running the code.
        weakref.finalize(self, _free, engine, context).atexit = False


def _text(functions: Sequence[Function], names: Iterable[str], processor: str) -> str:
    declarations = {line: None for function in functions for line in function.declarations}
    attributes = f'attributes #0 = {{ nounwind "tune-cpu"="{processor}" }}'
    return "\n".join([*map(Function.text, functions, names), *declarations, attributes])


def _keep_variables_in_registers(binding: ModuleType, module: Any, machine: Any) -> None:
    """The graph's passes have done what LLVM's other optimisations would."""
    with (
        binding.create_pipeline_tuning_options() as options,
        binding.create_pass_builder(machine, options) as builder,
        binding.create_new_module_pass_manager() as passes,
    ):
        passes.add_sroa_pass()
        passes.add_aggressive_dce_pass()
        passes.run(module, builder)


def _free(engine: Any, context: Any) -> None:
    with _lock:
        engine.close()
        context.close()
