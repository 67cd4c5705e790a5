vector_bytes: int
real_kernels: dict[str, int]
universal_kernels: dict[str, int]
