"""Models and names that ccv itself wrote."""

import functools
import json
import operator
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import ccvnn
from ccvnn import nn

MODELS = {  # and the names that they were saved under
    "attention": "m",
    "cmd_exec": "m",
    "cnn": "cnn",
    "cnn_batch": "cnn",
    "embed_norm": "text",
    "frozen": "m",
    "mlp_named": "net",
    "mlp_unnamed": None,
    "nested_shared": "m",
    "node_order": "m",
    "norms": "m",
    "param_ref": "m",
    "shared_batch_norm": None,
}
COMMANDS = {
    "sum": lambda *xs: sum(xs),
    "prod": lambda *xs: functools.reduce(operator.mul, xs),
    "gemm": lambda x, w, b: x @ w.T + b,
}


def define(text):
    """Run a definition in the fixtures' notation. Return its variables and example inputs."""
    examples = {}

    def make_input(*shape, dtype="float32"):
        examples[node := nn.Input()] = np.zeros(shape, dtype)
        return node

    space = vars(nn) | {
        "Input": make_input,
        "Sum": nn.Add,
        "Mul": nn.Multiply,
        "Concat": nn.Concatenate,
        "MaxPool": nn.MaxPool2D,
        "AvgPool": nn.AvgPool2D,
        "Conv": lambda *args, pad=0, **kw: nn.Conv2D(*args, padding=pad, **kw),
        "BatchNorm": functools.partial(nn.BatchNorm, momentum=0.5),
        "Dynamic": lambda model, **kw: nn.Dynamic(lambda *_: model, **kw),
        "CmdExec": lambda op, slots, **kw: nn.Command(COMMANDS[op], slots, **kw),
        "Trainable": lambda *shape: nn.Trainable(shape),
        "State": lambda *shape: nn.State(shape),
        "Parameter": lambda *shape, **kw: nn.Parameter(shape, **kw),
    }
    exec(text, space)
    return space, [examples[x] for x in space["inputs"]]


def numbered(data, prefix):
    return [data[key] for i in range(9) if (key := f"{prefix}{i}") in data]


def under(data, prefix):
    return {key.removeprefix(prefix): data[key] for key in data if key.startswith(prefix)}


def assert_close(actual, expected):
    actual = actual if isinstance(actual, tuple | list) else [actual]
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, e, rtol=1e-4, atol=1e-4, strict=True)


@pytest.fixture(params=MODELS)
def loaded(request, fixtures):
    path = fixtures / "ccv" / "models" / f"{request.param}.sqlite3"
    with np.load(path.with_suffix(".npz")) as file:
        data = dict(file)
    space, examples = define(str(data["definition"]))
    model = space["model"].copy().build(*examples)
    assert model.load(path, MODELS[request.param]) == []
    return model, data, path


def test_outputs_statistics_and_gradients(loaded):
    model, data, _ = loaded
    tensors, inputs = model.parameters() | model.states(), numbered(data, "x")
    assert list(tensors) == list(data["ids"])
    for key, value in under(data, "value/").items():
        np.testing.assert_array_equal(tensors[key], value, strict=True)
    if "y0" in data:
        assert_close(model(*inputs), numbered(data, "y"))
    if "y_train0" not in data:
        return
    assert_close(model(*inputs, training=True), numbered(data, "y_train"))
    assert_close(list(model.states().values()), [data[f"after/{key}"] for key in model.states()])
    if "dy0" not in data:
        return

    def projected(parameters, reals):
        outputs = model.apply(parameters, *(reals or inputs), training=True)
        outputs = outputs if isinstance(outputs, tuple) else [outputs]
        return sum(np.sum(y * dy) for y, dy in zip(outputs, numbered(data, "dy"), strict=True))

    reals = inputs if inputs[0].dtype.kind == "f" else []
    gradients, dx = ccvnn.grad(projected, (0, 1))(model.parameters(trainable=True), reals)
    expected = under(data, "grad/")
    assert gradients.keys() == expected.keys()
    assert_close([gradients[key] for key in expected], expected.values())
    assert_close(dx, numbered(data, "dx"))


def test_we_write_the_same_rows(loaded, tmp_path):
    def rows(path):
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            query = "SELECT name, type, format, datatype, dim, data FROM tensors ORDER BY rowid"
            return db.execute(query).fetchall()

    model, _, path = loaded
    model.save(tmp_path / "ours", MODELS[path.stem])
    assert rows(tmp_path / "ours") == rows(path)


@pytest.mark.parametrize("number", range(60))
def test_ids_order_and_frozen_sets(number, fixtures):
    case = json.loads((fixtures / "ccv/models/naming.json").read_text("utf-8"))[number]
    space, examples = define(case["definition"])
    model = space["model"]
    early = model.copy()
    model.build(*examples)
    for each in (model, early.build(*examples), model.copy().copy().build(*examples)):
        assert list(each.parameters()) == case["parameters"]
        assert list(each.states()) == case["states"]
        assert set(each.parameters(trainable=False)) == set(case["frozen"])
        ours, originals = (set(map(id, m.parameters().values())) for m in (each, model))
        assert each is model or ours.isdisjoint(originals)
    ids = {id(array): key for key, array in model.parameters().items()}
    for name, keys in case["owners"].items():
        assert [ids[id(array)] for array in space[name].parameters().values()] == keys
