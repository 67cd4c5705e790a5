from enum import IntEnum
from types import CodeType
from typing import Any, Self

class Effect(IntEnum):
    PURE = 0
    MUTATES = 1
    OUTPUT = 2
    UNKNOWN = 3

class Hook:
    @property
    def ran(self) -> dict[int, tuple[CodeType, dict[str, Any]]]: ...
    @property
    def mutated(self) -> set[int]: ...
    @property
    def was_blind(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_: object) -> None: ...
