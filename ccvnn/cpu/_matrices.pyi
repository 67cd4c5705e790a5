largest_size: float
smallest_pivot: float
