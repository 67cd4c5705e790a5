"""Open and run mutated bundles: `python -m tests.exchange.fuzz FIRST_SEED COUNT`.

Most mutations are of the manifest, with the id made to match, so that they reach the checks behind
it. Whatever opens is compiled and run. A sound file may ask for much memory or time, so both are
capped. Under AddressSanitizer, cap memory with ASAN_OPTIONS=max_allocation_size_mb=256.
"""

import collections
import contextlib
import copy
import json
import os
import random
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

import ccvnn
from ccvnn.exchange.bundles.fields import DTYPES
from ccvnn.exchange.bundles.operations import ERRORS, OPERATIONS
from ccvnn.store import FormatError
from ccvnn.trace.tree import flatten
from tests.cases import CASES
from tests.exchange.programs import PROGRAMS
from tests.test_registry import with_gradient

SECONDS, MEMORY = 1, 4 << 30
NUMBERS = [
    0,
    1,
    2,
    3,
    -1,
    -2,
    7,
    63,
    64,
    65,
    1000,
    2**20,
    2**31,
    2**32,
    2**40,
    2**62,
    2**63,
    -(2**63),
]
ODDITIES = [None, True, 0.5, "", "n", "\ud800", [], {}, [[]], ["//", 1, 0], ["*", "n", 2**40]]


def taken_apart(data):
    """Return a bundle's header, its manifest, and the bytes of its tensors."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    return header, json.loads(header["__metadata__"]["ccvnn.manifest"]), data[end:]


def put_together(header, manifest, tensors):
    """Undo `taken_apart`, giving the manifest its true id. With None, leave the header alone."""
    if manifest is not None:
        text = json.dumps(manifest)
        sealed = {"ccvnn.manifest": text, "ccvnn.id": xxhash.xxh3_128_hexdigest(text.encode())}
        header = header | {"__metadata__": header["__metadata__"] | sealed}
    start = json.dumps(header).encode()
    start += b" " * (-len(start) % 8)
    return len(start).to_bytes(8, "little") + start + tensors


def places(tree):
    for key in range(len(tree)) if isinstance(tree, list) else tree:
        yield tree, key
        if isinstance(tree[key], list | dict):
            yield from places(tree[key])


def nodes_in(tree):
    return [holder for holder, key in places(tree) if key == "op"]


def mutate_json(rng, tree, donor):
    holder, key = rng.choice(list(places(tree)))
    value, nodes, chance = holder[key], nodes_in(tree), rng.random()
    if chance < 0.15 and nodes:  # another op of the same form
        node = rng.choice(nodes)
        form = OPERATIONS.get(str(node["op"]))
        alike = [name for name, other in OPERATIONS.items() if form and form[:2] == other[:2]]
        node["op"] = rng.choice(alike or list(OPERATIONS))
    elif chance < 0.25 and nodes and nodes_in(donor):  # a node from another file
        node, new = rng.choice(nodes), copy.deepcopy(rng.choice(nodes_in(donor)))
        if rng.random() < 0.7 and isinstance(node.get("inputs"), list):
            new["inputs"] = (node["inputs"] * 3)[: len(new["inputs"])]
        node.clear()
        node.update(new)
    elif chance < 0.40:  # one dtype or number for another, everywhere, which often stays sound
        is_dtype = rng.random() < 0.4
        old = "float64" if is_dtype else rng.randrange(7)
        new = rng.choice(list(DTYPES) if is_dtype else NUMBERS[:11])
        references = {id(h[k]) for h, k in places(tree) if k in ("inputs", "outputs", "tuple")}
        for holder, key in list(places(tree)):
            if holder[key] == old and id(holder) not in references:
                holder[key] = new
    elif chance < 0.75:
        holder, key = rng.choice(
            [(h, k) for h, k in places(tree) if type(h[k]) is int] or [([0], 0)]
        )
        holder[key] = rng.choice([holder[key] + rng.choice([-2, -1, 1, 2]), rng.choice(NUMBERS)])
    elif chance < 0.8:
        del holder[key]
    elif chance < 0.9 and isinstance(value, list) and value:
        value.insert(rng.randrange(len(value)), copy.deepcopy(rng.choice(value)))
    elif chance < 0.9 and isinstance(value, str):
        holder[key] = rng.choice(list(DTYPES))
    else:
        holder[key] = copy.deepcopy(rng.choice(ODDITIES + NUMBERS))


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3, 20])):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([1, 1, 1, 0, 9])] = rng.randbytes(rng.choice([1, 1, 1, 0]))
    return data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data


def mutated(rng, data, donor):
    header, manifest, tensors = taken_apart(data)
    chance = rng.random()
    if chance < 0.1:
        return mutate_bytes(rng, data)
    if chance < 0.15:
        mutate_json(rng, header, {})
        return put_together(header, None, tensors)
    if chance < 0.2:
        return put_together(header, manifest, rng.randbytes(len(tensors)))
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        part = manifest if rng.random() < 0.1 else manifest.get("entries")
        with contextlib.suppress(TypeError, IndexError):  # if nothing is left to change
            mutate_json(rng, part, taken_apart(donor)[1])
    return put_together(header, manifest, tensors)


def arguments(rng, data, name):
    """Make up what an entry point's first variant asks for."""
    size, values = rng.choice([0, 1, 2, 5, 40]), np.random.default_rng(0)
    specs = taken_apart(data)[1]["entries"][name][0]["graph"]["inputs"]
    shapes = [[size if isinstance(n, str) else n for n in x["shape"]] for x in specs]
    if any(np.prod(shape, dtype=float) > 1e6 for shape in shapes):
        raise MemoryError
    pairs = zip(shapes, specs, strict=True)
    return [np.asarray(values.uniform(-3, 3, shape)).astype(x["dtype"]) for shape, x in pairs]


@ccvnn.jit
def scribble(x):
    y = np.cumsum(np.broadcast_to(x, 4096))
    return (y - y.mean()).max()


def outcome(rng, data):
    """Say what became of a file. An error that is not one of the documented ones gets out."""
    try:
        # An array has its own allocation, whose ends the sanitizer watches.
        bundle = ccvnn.Bundle(np.frombuffer(data, np.uint8).copy(), check=rng.random() < 0.2)
        calls = [(bundle[name], arguments(rng, data, name)) for name in bundle]
        for entry, args in calls:
            entry.program(*args)
    except FormatError:
        return "refused"
    except TypeError as error:
        if "It takes:" not in str(error):
            raise
        return "no variant fits"
    try:
        for entry, args in calls:
            first = flatten(entry(*args))[0]
            # The sanitizer cannot see inside an arena, but a stray read would see this change.
            scribble(rng.random())
            np.testing.assert_equal(flatten(entry(*args))[0], first)
    except ERRORS:
        return "raised as it ran"
    return "ran"


def seed_file(rng):
    if rng.random() < 0.3:
        function, specs = rng.choice(list(PROGRAMS.values()))
    else:
        case = rng.choice(CASES)
        function, specs = case.function, case.arguments("float64")
        function = partial(with_gradient, function) if rng.random() < 0.5 else function
    with tempfile.TemporaryDirectory() as folder:
        ccvnn.export(Path(folder, "seed"), {"f": (function, specs)})
        return Path(folder, "seed").read_bytes()


class OutOfTime(BaseException):
    pass


def expire(*_):
    raise OutOfTime


def main(first, count):
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    warnings.simplefilter("ignore", RuntimeWarning)
    signal.signal(signal.SIGVTALRM, expire)
    tally, family = collections.Counter(), None
    for seed in range(first, first + count):
        if family != seed // 20:
            family = seed // 20
            data, donor = (seed_file(random.Random(f"{family} {i}")) for i in range(2))
        rng = random.Random(seed)
        print(seed, end="\r", file=sys.stderr)
        candidate = mutated(rng, data, donor)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
            result = outcome(rng, candidate)
        except (MemoryError, OutOfTime) as error:
            result = type(error).__name__
        except Exception:
            result = "FAILED"
            print(f"seed {seed}", traceback.format_exc(-3))
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        tally[result] += 1
    print(json.dumps(tally))
    return "FAILED" in tally


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
