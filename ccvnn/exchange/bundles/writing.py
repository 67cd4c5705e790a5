"""Writing a bundle."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ccvnn.exchange import columns
from ccvnn.exchange.atomic import in_place_of
from ccvnn.exchange.bundles import graphs, trees
from ccvnn.exchange.bundles.container import Pool
from ccvnn.exchange.bundles.loading import variants_of
from ccvnn.exchange.bundles.sources import manifest_of
from ccvnn.exchange.tracing import Traced, trace_on_specs
from ccvnn.store import suffixes


def export(
    path: str | os.PathLike[str], entries: Mapping[str, Any], *, name: str | None = None
) -> None:
    """Write functions and their weights to one file, which `Bundle` runs without their code.

    The file appears whole or not at all, and replaces any that is there.

    Parameters
    ----------
    path : path
        The file is a safetensors file, so the suffix of another format, such as .onnx, is refused.
    entries : dict
        Maps the name of each entry point to ``(function, specs)``, or to a list of such variants.
        The function may be a model, which runs in test mode. `specs` has a `Spec`, an example or
        a container of those for each argument. An axis given as None or as a name takes any size.
    name : str, optional
        By default, that of the file without its suffix.

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> centre = lambda x: x - x.sum() / x.shape[0]
    >>> ccvnn.export("f.safetensors", {"centre": (centre, [ccvnn.Spec((None,), "float64")])})
    >>> ccvnn.Bundle("f.safetensors")["centre"](np.arange(3.0))
    array([-1.,  0.,  1.])
    """
    if not isinstance(entries, Mapping) or not entries or not all(type(k) is str for k in entries):
        raise TypeError('export needs entry points by name: {"predict": (function, [spec])}')
    if not isinstance(name, str | None):
        raise TypeError(f"a name is a string, not {name!r}")
    suffixes.check(Path(path), suffixes.SAFETENSORS)
    with in_place_of(Path(path)) as draft:
        traces = {key: _traced(key, given) for key, given in entries.items()}
        pool = Pool()
        for entry, variants in traces.items():
            for trace in variants:  # first, so that constants can share these
                pool.add_weights(trace.weights, entry)
        stored = {key: [_stored(x, pool) for x in variants] for key, variants in traces.items()}
        pool.write(draft, Path(path).stem if name is None else name, stored)
        with draft.open("rb") as file:  # what passes a limit is refused now, not where it is used
            variants_of(manifest_of(file))


def _traced(name: str, given: Any) -> list[Traced]:
    def is_variant(x: Any) -> bool:
        return isinstance(x, tuple | list) and len(x) == 2 and callable(x[0])

    variants = [given] if is_variant(given) else given
    if not (isinstance(variants, list | tuple) and variants and all(map(is_variant, variants))):
        raise TypeError(f"the entry point {name!r} needs (function, specs), or a list of those")
    return [trace_on_specs(*variant) for variant in variants]


def _stored(trace: Traced, pool: Pool) -> dict[str, Any]:
    inputs = trace.graph.inputs[len(trace.graph.inputs) - len(trace.weights) :]
    weights = dict(zip(inputs, map(pool.add, trace.weights.values()), strict=True))
    return {
        "device": "cpu",
        "least": trace.least,
        "arguments": trees.encode(trace.arguments),
        "results": trees.encode(trace.results),
        "graph": graphs.encode(trace.graph, pool, weights),
    } | ({"columns": columns.encode(trace.columns)} if trace.columns else {})
