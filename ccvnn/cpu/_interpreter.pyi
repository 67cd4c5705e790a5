STOPPED: int
callbacks: dict[str, int]
work_between_clocks: int
