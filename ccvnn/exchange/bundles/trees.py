"""The containers that an entry point takes and returns, as JSON. No class of the author's is kept.

A leaf is its number. Anything else is an object with one member: "tuple" or "list" with the items,
"dict" with pairs of key and item, or "value" with null or a text.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from ccvnn.exchange.bundles.fields import MAX_DEPTH, shown
from ccvnn.trace.tree import unflatten


def encode(structure: tuple[Any, ...]) -> Any:
    """Return a traced structure. A named tuple becomes a tuple, and a dataclass a dict."""

    def stored(tree: Any) -> Any:
        if type(tree) is int:
            return tree
        if tree is None or isinstance(tree, str):
            return {"value": tree}
        if isinstance(tree, list | tuple):
            return {"list" if isinstance(tree, list) else "tuple": list(map(stored, tree))}
        items = _items(tree)
        if items is None or not all(type(key) in (str, int) for key in items):
            raise TypeError(
                "a bundle holds arrays, text and None in lists, tuples, and dicts with text or "
                f"integers as keys, but not this {type(tree).__name__}"
            )
        return {"dict": [[key, stored(item)] for key, item in items.items()]}

    return stored(unflatten(structure, list(range(len(structure)))))


def _items(tree: Any) -> dict[Any, Any] | None:
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return tree if isinstance(tree, dict) else None


def decode(stored: Any, leaves: Sequence[Any], depth: int = 0) -> Any:
    """Return the containers, holding these leaves."""
    if type(stored) is int and 0 <= stored < len(leaves):
        return leaves[stored]
    one = type(stored) is dict and len(stored) == 1 and depth < MAX_DEPTH
    match stored if one else None:
        case {"value": None | str() as value}:
            return value
        case {"list": list(items)}:
            return [decode(item, leaves, depth + 1) for item in items]
        case {"tuple": list(items)}:
            return tuple(decode(item, leaves, depth + 1) for item in items)
        case {"dict": list(pairs)} if all(map(_is_pair, pairs)):
            return {key: decode(item, leaves, depth + 1) for key, item in pairs}
    raise ValueError(f"{shown(stored)} is no container or leaf, or is over {MAX_DEPTH} deep")


def _is_pair(pair: Any) -> bool:
    return type(pair) is list and len(pair) == 2 and type(pair[0]) in (str, int)


def pair_up(wanted: Any, given: Any, accept: Callable[[int, Any], bool]) -> bool:
    """Say whether `given` has the containers of a tree of numbers, and acceptable leaves.

    Lists and tuples stand for each other, as do dicts and dataclasses, in any order of keys.
    """
    if type(wanted) is int:
        return accept(wanted, given)
    if isinstance(wanted, list | tuple):
        alike = isinstance(given, list | tuple) and len(given) == len(wanted)
        return alike and all(pair_up(*pair, accept) for pair in zip(wanted, given, strict=True))
    items = _items(given)
    if not isinstance(wanted, dict) or items is None or items.keys() != wanted.keys():
        return False
    return all(pair_up(wanted[key], items[key], accept) for key in wanted)
