"""The preprocessing and the linear models of ``ai.onnx.ml``, as converters from scikit-learn write.

Whatever they take, these operators give their floats in single precision.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ccvnn import ops
from ccvnn import primitives as p
from ccvnn.exchange.onnx.operators.table import choose, operator
from ccvnn.trace import lift, wrap

_LINKS: dict[str, Any] = {"NONE": lambda x: x, "LOGISTIC": ops.sigmoid, "SOFTMAX": ops.softmax}


def _floats(x: Any) -> Any:
    return x if x.dtype.kind == "f" else x.astype(np.float32)


def _rows(x: Any) -> Any:
    return x[np.newaxis] if x.ndim == 1 else x


def _matches(x: Any, value: Any) -> Any:
    return (x == value) | (np.isnan(x) & np.isnan(value))


@operator("ai.onnx.ml.Scaler")
def scale(x: Any, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Any:
    shifted = _floats(x) - np.array(offset, np.float32)
    return (shifted * np.array(scale, np.float32)).astype(np.float32)


@operator("ai.onnx.ml.Normalizer")
def normalize(x: Any, *, norm: str = "MAX") -> Any:
    x = x.astype(np.float32)
    order = choose("norm", norm, {"MAX": None, "L1": 1, "L2": 2})
    size = np.linalg.norm(x, order, -1, keepdims=True) if order else x.max(-1, keepdims=True)
    return x / np.where(size == 0, 1, size)


@operator("ai.onnx.ml.Binarizer")
def binarize(x: Any, *, threshold: float = 0) -> Any:
    return (x > threshold).astype(x.dtype)


@operator("ai.onnx.ml.Imputer")
def impute(
    x: Any,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0,
    replaced_value_int64: int = 0,
) -> Any:
    missing = replaced_value_float if imputed_value_floats else replaced_value_int64
    values = np.array(imputed_value_floats or imputed_value_int64s, x.dtype)
    return np.where(_matches(x, missing), values, x)


@operator("ai.onnx.ml.OneHotEncoder")
def encode_one_hot(x: Any, *, cats_int64s: Sequence[int], zeros: int = 1) -> Any:
    hot = x.astype(np.int64)[..., np.newaxis] == np.array(cats_int64s)
    if not zeros:
        message = f"OneHotEncoder has a value that is not among its {len(cats_int64s)} categories"
        hot = hot & wrap(p.ensure(lift(hot.any(-1).all()).node, ValueError, message))
    return hot.astype(np.float32)


@operator("ai.onnx.ml.LabelEncoder", since=2)
def encode_labels(
    x: Any,
    *,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    default_float: float = -0.0,
    default_int64: int = -1,
) -> Any:
    if values_floats:
        values = np.array([default_float, *values_floats], np.float32)
    else:
        values = np.array([default_int64, *values_int64s], np.int64)
    keys = np.array(keys_floats or keys_int64s, x.dtype)
    places = _matches(x[..., np.newaxis], keys) * np.arange(1, len(keys) + 1)
    return lift(values)[places.max(-1)]


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def extract_features(x: Any, columns: Any) -> Any:
    return _rows(np.take(x, columns.ravel(), -1))


@operator("ai.onnx.ml.FeatureVectorizer")
def join_features(*xs: Any, inputdimensions: Sequence[int]) -> Any:
    parts = []
    for x, width in zip(xs, inputdimensions, strict=True):
        part = _rows(x).astype(np.float32)[:, :width]
        parts.append(np.pad(part, [(0, 0), (0, width - part.shape[1])]))
    return np.concatenate(parts, 1)


def _scores(x: Any, coefficients: Sequence[float], intercepts: Sequence[float]) -> Any:
    weight = np.array(coefficients, np.float32).reshape(-1, x.shape[-1])
    return (_rows(_floats(x)) @ weight.T + np.array(intercepts, np.float32)).astype(np.float32)


@operator("ai.onnx.ml.LinearRegressor")
def regress(
    x: Any,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (0,),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Any:
    scores = _scores(x, coefficients, intercepts)
    if scores.shape[1] != targets:
        raise ValueError(f"it has {targets} targets, but coefficients for {scores.shape[1]}")
    return choose("post_transform", post_transform, _LINKS)(scores)


# `multi_class` records how the model was fitted, and does not bear on its results.
@operator("ai.onnx.ml.LinearClassifier")
def classify(
    x: Any,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int],
    intercepts: Sequence[float] = (0,),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> Any:
    scores = _scores(x, coefficients, intercepts)
    if scores.shape[1] != len(classlabels_ints):  # runtimes disagree on the other's score
        raise NotImplementedError("a class with no coefficients of its own is not supported")
    labels = lift(np.array(classlabels_ints, np.int64))[scores.argmax(1)]
    return labels, choose("post_transform", post_transform, _LINKS)(scores)


@operator("ai.onnx.ml.ZipMap")
def zip_map(x: Any, *, classlabels_int64s: Sequence[int]) -> Any:
    """Leave the scores as a matrix, where ONNX has a dictionary for each row."""
    return _rows(x)
