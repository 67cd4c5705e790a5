"""Whole calls on models: `fit`, a one-row `predict`, and building and copying."""

import copy
import itertools
import sys
import warnings
from functools import partial

import numpy as np

from benchmarks.harness import Job, Row, Work


def _layers(widths):
    rng = np.random.default_rng(0)
    return [
        (np.float32(rng.uniform(-1, 1, (n, m)) * (6 / (m + n)) ** 0.5), np.zeros(n, np.float32))
        for m, n in itertools.pairwise(widths)
    ]


def _our_mlp(layers):
    from ccvnn import nn

    stack = [each for _, b in layers for each in (nn.Dense(len(b)), nn.ReLU())]
    model = nn.Sequential(stack[:-1]).build(layers[0][0])
    model.copy_from(dict(zip(model.parameters(), itertools.chain(*layers), strict=True)))
    return model


# fit. Everyone starts from the same weights, shuffles in their own way, and reports the accuracy.
# A call makes a new model. Ours is timed as the first in a process, which traces and compiles,
# and "again", as in a loop over folds or seeds, where an equal model has been compiled already.


def digits(hidden, batch_size, epochs):
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return np.float32(x / 16), y, _layers((64, hidden, 10)), batch_size, epochs


def _fit_work(problem):
    """Three products for each layer, less the gradient by the data."""
    x, _, layers, _, epochs = problem
    per_row = 3 * sum(w.size for w, _ in layers) - layers[0][0].size
    return Work({x.dtype.name: epochs * len(x) * per_row}, x.nbytes)


def _forget_programs():
    from ccvnn.nn.training import reuse

    reuse.forget()
    if network := sys.modules.get("ccvnn.sklearn.network"):
        network.forget()


def our_fit(problem, again=False):
    x, y, layers, batch_size, epochs = problem

    def run():
        if not again:
            _forget_programs()
        model = _our_mlp(layers)
        model.fit(x, y, loss="cross_entropy", batch_size=batch_size, epochs=epochs, rng=0)
        return np.mean(model.predict(x).argmax(1) == y)

    return Job(run)


def _estimator_job(kind, problem, before=lambda: None):
    from sklearn.exceptions import ConvergenceWarning

    x, y, layers, batch_size, epochs = problem
    settings = {"batch_size": batch_size, "max_iter": epochs, "n_iter_no_change": epochs}
    warnings.simplefilter("ignore", ConvergenceWarning)

    def run():
        before()
        return kind(len(layers[0][1]), alpha=0, random_state=0, **settings).fit(x, y).score(x, y)

    return Job(run)


def our_estimator(problem, again=False):
    from ccvnn.sklearn import MLPClassifier

    class Started(MLPClassifier):
        def _begin(self, *args):
            super()._begin(*args)
            self.coefs_, self.intercepts_ = [w.T for w, _ in problem[2]], [b for _, b in problem[2]]

    return _estimator_job(Started, problem, *([] if again else [_forget_programs]))


def sklearn_fit(problem):
    from sklearn.neural_network import MLPClassifier

    layers = problem[2]

    class Started(MLPClassifier):
        def _init_coef(self, fan_in, fan_out, dtype):
            return next((w.T.copy(), b.copy()) for w, b in layers if w.shape == (fan_out, fan_in))

    return _estimator_job(Started, problem)


def torch_fit(problem):
    import torch
    from torch.nn.functional import cross_entropy, linear

    x, y = map(torch.from_numpy, problem[:2])
    layers, batch_size, epochs = problem[2:]

    def run():
        parameters = [torch.tensor(a, requires_grad=True) for a in itertools.chain(*layers)]
        optimizer = torch.optim.Adam(parameters, fused=True)

        def model(x):
            return linear(linear(x, *parameters[:2]).relu(), *parameters[2:])

        for _ in range(epochs):
            for rows in torch.randperm(len(x)).split(batch_size):
                optimizer.zero_grad()
                cross_entropy(model(x[rows]), y[rows]).backward()
                optimizer.step()
        return (model(x).argmax(1) == y).double().mean().item()

    return Job(run)


# One row through a ReLU network.


def one_row(widths):
    return np.linspace(-1, 1, widths[0], dtype=np.float32)[None], _layers(widths)


def our_predict(problem):
    return Job(partial(_our_mlp(problem[1]).predict, problem[0]))


def numpy_predict(problem):
    x, (*hidden, (last, offset)) = problem[0], [(w.T.copy(), b[None]) for w, b in problem[1]]
    zero = np.zeros((), np.float32)

    def run():
        h = x
        for w, b in hidden:
            h = np.maximum(h.dot(w) + b, zero)
        return h.dot(last) + offset

    return Job(run)


def onnx_model(problem):
    from onnx import TensorProto, helper, numpy_helper

    x, layers = problem
    nodes, tensors = [], []
    for i, (w, b) in enumerate(layers):
        tensors += [numpy_helper.from_array(w, f"w{i}"), numpy_helper.from_array(b, f"b{i}")]
        nodes.append(helper.make_node("Gemm", [f"x{i}", f"w{i}", f"b{i}"], [f"y{i}"], transB=1))
        nodes.append(helper.make_node("Relu", [f"y{i}"], [f"x{i + 1}"]))
    ends = [helper.make_tensor_value_info("x0", TensorProto.FLOAT, x.shape)]
    ends.append(helper.make_tensor_value_info(f"y{i}", TensorProto.FLOAT, (1, len(b))))
    graph = helper.make_graph(nodes[:-1], "mlp", ends[:1], ends[1:], tensors)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def onnx_predict(problem):
    import os

    import onnxruntime

    x, model = problem[0], onnx_model(problem)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return Job(partial(session.run, None, {"x0": x}))


# A residual chain, in which every third node is a dense layer. The unit of time is one node.


def _chain(nodes):
    from ccvnn import nn

    x = h = nn.Input((4,))
    for _ in range(nodes // 3):
        h = nn.Add()(h, nn.Tanh()(nn.Dense(4)(h)))
    return nn.Model(x, h)


def our_build(nodes):
    return Job(lambda: len(_chain(nodes).build(rng=0).layers), nodes)


def our_copy(nodes):
    model = _chain(nodes).build()
    return Job(lambda: len(model.copy().layers), nodes)


def our_deepcopy(nodes):
    model = _chain(nodes).build()
    return Job(lambda: len(copy.deepcopy(model).layers), nodes)


def torch_deepcopy(nodes):
    from torch import nn

    blocks = ((nn.Linear(4, 4), nn.Tanh(), nn.Identity()) for _ in range(nodes // 3))
    model = nn.Sequential(*itertools.chain(*blocks))
    return Job(lambda: len(copy.deepcopy(model)), nodes)


def _fit_row(hidden, batch_size, epochs):
    name = f"fit on the digits, 64-{hidden}-10, batch {batch_size}, {epochs} epochs"
    peers = {"scikit-learn": sklearn_fit, "PyTorch": torch_fit}
    ours = {"fit": our_fit, "MLPClassifier": our_estimator}
    ours |= {f"{name}, again": partial(job, again=True) for name, job in ours.items()}
    problem = partial(digits, hidden, batch_size, epochs)
    return Row(name, 5, problem, ours, peers, tolerance=0.01, work=_fit_work)


def _predict_row(target, widths):
    name = f"One-row predict, {'-'.join(map(str, widths))}"
    peers = {"NumPy": numpy_predict, "ONNX Runtime": onnx_predict}
    return Row(name, target, partial(one_row, widths), {"predict": our_predict}, peers)


def _structure_row(verb, target, nodes, ours):
    name = f"{verb} a model of {nodes:,} nodes, per node"
    peers = {"deepcopy in PyTorch": torch_deepcopy}
    return Row(name, target, partial(int, nodes), ours, peers, checked_units=nodes)


SIZES = 1_000, 10_000, 100_000
ROWS = [
    _fit_row(100, 64, 50),
    _fit_row(100, 200, 50),
    _fit_row(83, 37, 41),
    _predict_row(2, (4, 32, 1)),
    _predict_row(2, (7, 45, 3)),
    _predict_row(1.2, (6, 512, 512, 512, 2507)),
    _predict_row(1.2, (5, 389, 611, 1999)),
    *(_structure_row("Copy", 10, n, {"copy": our_copy}) for n in SIZES),
    *(
        _structure_row("Build", 1, n, {"wire, sort, build": our_build, "deepcopy": our_deepcopy})
        for n in SIZES
    ),
]
