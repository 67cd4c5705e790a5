"""Long loops as machine code, which LLVM makes when a program is linked.

`choosing` picks the steps, `writer` writes their control flow as LLVM's IR, `nests` their
instructions, and `engine` compiles that. Only `engine` imports llvmlite, and only when asked.
"""
