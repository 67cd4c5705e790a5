"""Opening a bundle and predicting once, with the file in the page cache; and a steady call."""

import os
from functools import partial

from benchmarks.files import _new_path
from benchmarks.harness import Job, Row
from benchmarks.models import _our_mlp, one_row, onnx_model


def _bundle_file(problem):
    import ccvnn

    x, path = problem[0], _new_path()
    specs = [ccvnn.Spec((None, x.shape[1]), x.dtype)]
    ccvnn.export(path, {"predict": (_our_mlp(problem[1]), specs)})
    return partial(ccvnn.Bundle, path)


def our_first_call(problem, **options):
    opened = _bundle_file(problem)
    return Job(lambda: opened(**options)["predict"](problem[0]))


def our_steady_call(problem):
    bundle, x = _bundle_file(problem)(), problem[0]
    return Job(lambda: bundle["predict"](x))


def _session(problem, lean=False):
    """Return what opens a session. A lean one maps its weights, and neither optimises nor packs."""
    import onnx
    import onnxruntime

    path = _new_path()
    onnx.save(onnx_model(problem), path, save_as_external_data=lean, location="weights")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    if lean:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    return partial(onnxruntime.InferenceSession, path, options)


def onnx_first_call(problem, lean=False):
    opened = _session(problem, lean)
    return Job(lambda: opened().run(None, {"x0": problem[0]}))


def onnx_steady_call(problem):
    session = _session(problem)()
    return Job(lambda: session.run(None, {"x0": problem[0]}))


def _opening_row(megabytes, widths):
    ours = {"Bundle": our_first_call, "check=False": partial(our_first_call, check=False)}
    peers = {
        "ONNX Runtime": onnx_first_call,
        "ONNX Runtime, mapped and unpacked": partial(onnx_first_call, lean=True),
    }
    name = f"Open a bundle and predict once, {megabytes} MB"
    return Row(name, 5, partial(one_row, widths), ours, peers, tolerance=1e-3)


ROWS = [
    _opening_row(100, (1024, *[2048] * 6, 1024)),
    _opening_row(37, (311, 1789, 2203, 1511, 977)),
    Row(
        "One-row call of a bundle, 4-32-1",
        2,
        partial(one_row, (4, 32, 1)),
        {"Bundle": our_steady_call},
        {"ONNX Runtime": onnx_steady_call},
    ),
]
