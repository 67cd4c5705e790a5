from typing import Any

class Disguise:
    def __get__(self, symbol: Any, kind: type) -> type: ...
