"""Working with nested containers of arrays."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ccvnn.trace._tree import fixed_values, flatten, unflatten

__all__ = ["fixed_values", "flatten", "map_leaves", "match", "unflatten"]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return the tree with `function` applied to each leaf."""
    leaves, structure = flatten(tree)
    return unflatten(structure, [function(leaf) for leaf in leaves])


def _children(tree: Any) -> dict[str, Any] | None:
    if isinstance(tree, list | tuple):
        return {f"[{i}]": child for i, child in enumerate(tree)}
    if isinstance(tree, dict):
        return {f"[{key!r}]": child for key, child in tree.items()}
    is_labelled = hasattr(type(tree), "is_labelled")  # which holds one leaf, and stands for it
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type) and not is_labelled:
        names = getattr(tree, "__dict__", None) or [f.name for f in dataclasses.fields(tree)]
        return {f".{name}": getattr(tree, name) for name in names}
    return None


def match(tree: Any, other: Any, name: str, *, prefix: bool = False) -> list[tuple[str, Any]]:
    """Return, for each leaf of `tree`, its path and what `other` holds at that path.

    With `prefix`, one value in `other` may stand for a whole subtree.
    """
    children, others = _children(tree), _children(other)
    if children is None:
        return [(name, other)] * len(flatten(tree)[0])
    if others is None and prefix:
        others = dict.fromkeys(children, other)
    if others is None or others.keys() != children.keys():
        found = type(other).__name__ if others is None else ", ".join(others) or "nothing"
        raise ValueError(f"{name} should hold {', '.join(children) or 'nothing'}, but has {found}")
    return [
        pair
        for key, child in children.items()
        for pair in match(child, others[key], name + key, prefix=prefix)
    ]
