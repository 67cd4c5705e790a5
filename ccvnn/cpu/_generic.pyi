kernels: dict[str, int]
