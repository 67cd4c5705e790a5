vector_bytes: int
real_kernels: dict[str, int]
universal_kernels: dict[str, int]
copying_kernels: dict[str, int]
borrowing_kernels: dict[str, int]
chain_kernels: dict[int, tuple[int, int]]
functions: dict[str, tuple[int, int]]
