"""Load a pretrained sentence encoder from ONNX, check it, and take a gradient through it.

Needs ``pip install ccvnn[onnx] huggingface_hub "tokenizers>=1" onnxruntime``, and downloads 90 MB.
"""

import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ccvnn

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The solver diverges when the time step is too large.",
    "Long steps make the integration unstable.",
    "We had soup for lunch.",
]

path = hf_hub_download(MODEL, "onnx/model.onnx")
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
encodings = tokenizer.encode_batch(SENTENCES)  # padded to 128 tokens
tokens = {
    "input_ids": np.array([each.ids for each in encodings]),
    "attention_mask": np.array([each.attention_mask for each in encodings]),
    "token_type_ids": np.array([each.type_ids for each in encodings]),
}


def pooled(states, mask):
    """Return a unit vector for each sentence: the direction of its tokens' mean."""
    total = np.sum(states * mask[..., None].astype(states.dtype), axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


encoder = ccvnn.onnx.load(path)
embed = ccvnn.jit(lambda tokens: pooled(*encoder(**tokens), tokens["attention_mask"]))
embeddings = embed(tokens)

expected = pooled(*onnxruntime.InferenceSession(path).run(None, tokens), tokens["attention_mask"])
difference = np.max(np.abs(embeddings - expected))
print(f"largest difference from ONNX Runtime's embeddings: {difference:.1e}")
if not difference < 1e-4:
    sys.exit("the embeddings differ by more than 1e-4")
for sentence, embedding in zip(SENTENCES, embeddings, strict=True):
    print(f"{embedding @ embeddings[0]:6.3f}  {sentence}")


def similarity(parameters, tokens):
    first, second, _ = pooled(*encoder.apply(parameters, **tokens), tokens["attention_mask"])
    return first @ second


# One step up the gradient, over all the weights, should gain what the slope predicts.
parameters = encoder.parameters()
before, gradients = ccvnn.value_and_grad(similarity)(parameters, tokens)
slope = sum(np.sum(g**2) for g in gradients.values())
for name, g in gradients.items():
    parameters[name] += 0.01 / slope * g
first, second, _ = embed(tokens)
gain = first @ second - before
count = sum(g.size for g in gradients.values())
print(f"a step on {count:,} weights gained {gain:.4f} in similarity, where 0.0100 was predicted")
if not 0.009 < gain < 0.011:
    sys.exit("the gradient is wrong")
