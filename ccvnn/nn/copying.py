"""Copying and pickling models, in time that is linear and at a depth that is constant."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ccvnn.graph import collector
from ccvnn.nn import _topology

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

L = TypeVar("L", bound="Layer")
Twins = dict[int, "Layer"]  # by the original's id


@collector.paused()
def copy(root: L, twins: Twins | None = None) -> L:
    """Return a model without values. Layers that have one of the `twins` keep it."""
    known = {} if twins is None else twins
    result, copied = _topology.copy_structure(root, known)
    dynamic: list[Any] = [known[id(layer)] for layer in copied if layer._is_dynamic]
    if dynamic or twins is not None:
        for layer in copied:
            known[id(layer)]._original = _watch(layer, known)
    for twin in dynamic:
        twin._builder = _Rebuilder(twin._builder, known)
    return result


def _watch(layer: Layer, twins: Twins) -> Any:
    """Drop a layer's entry when the layer goes, since its id may then be used again."""
    key = id(layer)
    return weakref.ref(layer, lambda _: twins.pop(key, None))


class _Rebuilder:
    """The builder of a copied `Dynamic`.

    A builder may return layers that it captured. The copy must use their twins, or training it
    would change the original.
    """

    def __init__(self, builder: Callable[..., Any], twins: Twins) -> None:
        self.builder, self.twins = builder, twins

    def __call__(self, *specs: Any) -> Any:
        model = self.builder(*specs)
        return copy(model, self.twins) if hasattr(model, "_is_dynamic") else model

    def __reduce__(self) -> tuple[Any, ...]:
        return _Rebuilder, (self.builder, {})


class _Shell:
    """Unpickles as an empty layer.

    A model is pickled as a flat list of its layers' attributes, with shells in place of layers.
    A layer has one shell for as long as a pickler remembers it, so two models in one pickle still
    share what they shared.
    """

    __slots__ = ("__weakref__", "layer")

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    def __reduce__(self) -> tuple[Any, ...]:
        return _empty, (type(self.layer),)


_shells: weakref.WeakValueDictionary[int, _Shell] = weakref.WeakValueDictionary()


def _shell_of(layer: Layer) -> _Shell:
    return _shells.setdefault(id(layer), _Shell(layer))


def _empty(kind: type[L]) -> L:
    return object.__new__(kind)


def _same(layer: Layer) -> Layer:
    return layer


@collector.paused()
def reduce(root: Layer) -> tuple[Any, ...]:
    """Return what ``__reduce__`` does. The state is a list of layers with their attributes."""
    states = _topology.flat_states(root, _shell_of)
    return _same, (states[0][0],), states
