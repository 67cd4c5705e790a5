"""A model's tensors under ccv's ids, and ways to choose among them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ccvnn.nn import _topology, sites
from ccvnn.trace import Variable

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

Match = str | Callable[[str], Any] | None
Select = Literal["weight", "bias"] | None
Rename = Mapping[str, str] | Callable[[str], str | None] | None
Listed = dict[tuple[int, Select], list[Variable]]  # parameters, by their model's id and a selector
_POSITIONS = {"weight": 0, "bias": 1}


class Entry(NamedTuple):
    """Where one of a model's tensors is kept."""

    layer: Layer
    holder: dict[str, Variable]
    name: str
    position: int  # among those of the holder
    trainable: bool

    @property
    def variable(self) -> Variable:
        """The tensor."""
        return self.holder[self.name]


def is_built(root: Layer) -> bool:
    """Say whether every tensor exists."""
    return all(layer._is_built(number) for layer, _, _, number in _topology.applications(root))


def trainability(roots: Iterable[Layer]) -> dict[int, bool]:
    """Say by their ids whether the layers of some models train. The first application decides."""
    found: dict[int, bool] = {}
    for root in roots:
        for layer, _, trainable, _ in _topology.applications(root):
            found.setdefault(id(layer), trainable)
    return found


def entries(root: Layer) -> dict[str, Entry]:
    """Return the parameters ("t-...") and then the states ("r-..."), by id and in ccv's order."""
    parameters: dict[str, Entry] = {}
    states: dict[str, Entry] = {}
    orders: dict[int, list[int]] = {}

    def add(found: dict[str, Entry], prefix: str, holder: dict[str, Variable]) -> None:
        for k, name in enumerate(holder):
            if (key := f"{prefix}{k}") in found:
                raise ValueError(f"{found[key].layer!r} and {layer!r} both have the id {key}")
            found[key] = Entry(layer, holder, name, k, trainable)

    for layer, path, trainable, number in _topology.applications(root, True):  # noqa: B007
        if not layer._is_built(number):
            raise ValueError(f"{layer!r} has no parameters yet: call the model's build, or fit it")
        if layer._owns_tensors and not number:
            add(parameters, f"t-{path}", layer._parameters or {})
        if len(layer._states) > 1:
            orders = orders or sites.orders(root)
            add(states, f"r-{path}", layer._states[orders[id(layer)][number]])
        elif layer._owns_tensors and not number:
            add(states, f"r-{path}", layer._states[number])
    return parameters | states


def variables(
    root: Layer,
    kind: str = "",
    match: Match = None,
    select: Select = None,
    trainable: bool | None = None,
) -> dict[str, Variable]:
    """Return the tensors whose ids start with `kind`, and that pass the other tests."""
    check_select(select)
    return {
        key: entry.variable
        for key, entry in entries(root).items()
        if key.startswith(kind)
        and (match is None or (fnmatchcase(key, match) if isinstance(match, str) else match(key)))
        and (select is None or entry.position == _POSITIONS[select])
        and trainable in (None, entry.trainable)
    }


def check_select(select: Select) -> None:
    """Refuse an unknown selector."""
    if select is not None and select not in _POSITIONS:
        raise ValueError(f"select must be 'weight', 'bias' or None, not {select!r}")


def counters(root: Layer) -> list[Variable]:
    """Return the seed and step of each layer that draws random numbers."""
    found = _topology.applications(root)
    return [layer._counter for layer, _, _, number in found if layer._counter and not number]


def renamed(key: str, rename: Rename) -> str | None:
    """Return the id that a tensor has elsewhere, or None if it is to be left alone."""
    if rename is None:
        return key
    return rename(key) if callable(rename) else rename.get(key, key)
