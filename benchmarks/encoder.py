"""A pretrained sentence encoder, loaded from ONNX. The first run downloads its 90 MB."""

import os
from functools import partial

import numpy as np

from benchmarks.harness import Job, Row


def sentences(batch, length):
    from huggingface_hub import hf_hub_download

    ids = np.random.default_rng(0).integers(1_000, 30_000, (batch, length))
    tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tokens


def ours(problem):
    import ccvnn

    path, tokens = problem
    return Job(partial(ccvnn.onnx.load(path), **tokens))


def onnx_runtime(problem):
    import onnxruntime

    path, tokens = problem
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    return Job(partial(onnxruntime.InferenceSession(path, options).run, None, tokens))


ROWS = [
    Row(
        f"MiniLM sentence encoder, {batch} x {length} tokens",
        0.9,
        partial(sentences, batch, length),
        {"onnx.load": ours},
        {"ONNX Runtime": onnx_runtime},
        tolerance=1e-3,
    )
    for batch, length in [(1, 16), (1, 128), (5, 37), (32, 64)]
]
