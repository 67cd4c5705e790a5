"""Opening a bundle and calling its entry points."""

from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from ccvnn import primitives as p
from ccvnn.exchange.bundles.container import Contents, Manifest
from ccvnn.exchange.bundles.fields import Sizes, shown
from ccvnn.exchange.bundles.sources import contents_of
from ccvnn.exchange.bundles.variants import Variant, signature
from ccvnn.graph import Node
from ccvnn.store import FormatError
from ccvnn.trace import begin_operation
from ccvnn.trace.checks import require
from ccvnn.transforms.compiled import Jitted


def variants_of(manifest: Manifest) -> dict[str, list[Variant]]:
    """Return each entry point's variants, checked. That takes none of the weights."""

    def stand_in(name: str) -> Node:
        require(name in manifest.specs, f"there is no tensor {shown(name)}")
        return p.placeholder(manifest.specs[name])

    variants = {}
    for name, stored in manifest.entries.items():
        try:
            require(type(stored) is list and stored, "it has no variants")
            variants[name] = [Variant(each, stand_in) for each in stored]
        except ValueError as error:
            where = f"in the entry point {shown(name)}"
            raise FormatError(f"{manifest.label} is damaged, {where}: {error}") from None
    return variants


class EntryPoint:
    """A traceable function that picks a variant by its arguments."""

    def __init__(self, name: str, variants: list[Variant], contents: Contents) -> None:
        self.__qualname__ = name
        self._contents = contents
        self.variants = variants

    def __call__(self, *args: Any) -> Any:
        begin_operation()
        for convert in (False, True):
            for variant in self.variants:
                if found := variant.match(args, convert=convert):
                    return self._run(variant, *found)
        listed = "".join(f"\n  {variant}" for variant in self.variants)
        raise TypeError(f"{self.__qualname__!r} cannot take {signature(args)}. It takes:{listed}")

    def _run(self, variant: Variant, inputs: list[Node], sizes: Sizes) -> Any:
        used: list[str] = []

        def weight(name: str) -> Node:
            used.append(name)
            return self._contents.variables[name].read().node

        try:
            results = variant.run(inputs, sizes, weight)
        except ValueError as error:
            where = f"{self.__qualname__!r} in {self._contents.manifest.label}"
            raise FormatError(f"{where} is damaged, or cannot take {sizes}: {error}") from None
        self._contents.check(used)
        return results


def _compiled(entry: EntryPoint) -> Jitted:
    compiled = Jitted(entry)
    compiled._keeps_labels = any(each.columns for each in entry.variants)
    return compiled


class Bundle(Mapping[str, Jitted]):
    """The compiled functions of a file that `export` wrote, by name.

    Nothing in the file is run as code, and its graphs are checked here. An entry point compiles
    at the first call with each shape, as `jit` does, and may be called from several threads, or
    inside `jit`, `grad` and `vmap`.

    Parameters
    ----------
    source : path or buffer
        A file is read here, so what later happens to it does not matter. A buffer, such as a
        `numpy.memmap`, is borrowed without a copy, and kept alive.
    check : bool
        Whether to compare each weight with its checksum when it is first used, which reads it all.

    Attributes
    ----------
    name : str
    id : str
        A hash of the graphs and the weights.
    weights : mapping of read-only arrays

    Raises
    ------
    ccvnn.store.FormatError
        If the file is damaged or is not a bundle. It is a ValueError.
    """

    # Without a __dict__, a compiled function that captures a bundle does not guard its contents.
    __slots__ = ("_entries", "id", "name", "weights")

    def __init__(self, source: Any, *, check: bool = True) -> None:
        contents = contents_of(source, check=check)
        self.name: str = contents.manifest.name
        self.id: str = contents.manifest.id
        self.weights: Mapping[str, NDArray[Any]] = contents
        self._entries = {
            name: _compiled(EntryPoint(name, variants, contents))
            for name, variants in variants_of(contents.manifest).items()
        }

    def signatures(self, name: str) -> list[str]:
        """Describe the variants of an entry point, and what any of them lacks on this machine."""
        return list(map(str, self[name].function.variants))  # type: ignore[attr-defined]

    def __getitem__(self, name: str) -> Jitted:
        try:
            return self._entries[name]
        except KeyError:
            raise KeyError(f"the bundle has no {name!r}, only {list(self._entries)}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        return f"<bundle {self.name!r} with {', '.join(map(repr, self._entries))}>"
