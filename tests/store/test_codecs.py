import sqlite3
from contextlib import closing

import ml_dtypes
import numpy as np
import pytest

import ccvnn
from ccvnn.store.codecs import _kmeans
from tests.store.helpers import assert_same, noise

pytestmark = pytest.mark.sanitized

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
LOSSY = [*(f"q{bits}p" for bits in range(4, 9)), *(f"qx{bits}" for bits in range(4, 9)), "i8x"]


def through(codec, array):
    with closing(sqlite3.connect(":memory:")) as connection:
        store = ccvnn.Store(connection, "a")
        store.write("x", array, codec)
        return store["x"], store.info("x").codec


def least_error(values, k):
    """The textbook dynamic programme."""
    x, n = np.sort(values), len(values)
    cost = np.full((n + 1, n + 1), np.inf)
    for start in range(n):
        run = x[start:] - x[start]
        cost[start, start + 1 :] = np.cumsum(run**2) - np.cumsum(run) ** 2 / np.arange(
            1, n - start + 1
        )
    best = cost[0]
    for _ in range(k - 1):
        best = np.minimum(best, (best[:, None] + cost).min(0))
    return best[n]


@pytest.mark.parametrize("kind", ["normal", "even", "ties", "tails", "offset", "outliers"])
def test_k_means_is_exact(kind):
    rng = np.random.default_rng(0)
    for _ in range(40):
        n, k = rng.integers(1, 150), 2 ** rng.integers(2, 7)
        x = {
            "normal": rng.normal(size=n),
            "even": rng.permutation(n) * 1.0,
            "ties": rng.integers(0, 40, n) * 1.0,
            "tails": rng.standard_cauchy(n) ** 3,
            "offset": 1e6 + rng.normal(size=n),
            "outliers": np.where(rng.random(n) < 0.05, 9.97e36, rng.normal(size=n)),
        }[kind]
        means, indices = np.zeros((1, k)), np.empty(n, np.uint8)
        _kmeans.cluster(x, np.sort(x), n, means, indices)
        assert np.sum((means[0, indices] - x) ** 2) == pytest.approx(least_error(x, k), 1e-6)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("codec", LOSSY)
def test_lossy_codecs_stay_close_at_any_scale(codec, dtype):
    info, bits = ml_dtypes.finfo(dtype), int(codec.strip("qpix"))
    for scale in (1.0, float(info.max), 128 * float(info.smallest_normal)):
        x = (np.clip(noise((77, 223), float) / 3, -1, 1) * scale).astype(dtype).T
        y, used = through(codec, x)
        assert (y.dtype, y.shape) == (x.dtype, x.shape)
        assert used == (None if "qx" in codec and dtype is ml_dtypes.bfloat16 else codec)
        error = y.astype(float) / scale - x.astype(float) / scale
        assert np.sqrt(np.mean(error**2)) < 0.9 * 2.0**-bits


@pytest.mark.parametrize("codec", ["q5p", "qx7", "i8x", "ezm7"])
def test_arrays_longer_than_a_batch(codec):
    x = np.random.default_rng(0).choice([-127, 0, 3, 64, 127], (3001, 101)).astype("f2")
    y, used = through(codec, x)
    assert used == codec
    assert_same(y, x)


@pytest.mark.parametrize("codec", ["q4p", "qx4", "i8x"])
def test_what_a_lossy_codec_would_ruin_stays_plain(codec):
    for x in (
        np.r_[noise(999), np.nan],
        np.r_[noise(999), -np.inf],
        np.arange(999),
        noise(999, "c8"),
    ):
        assert_same(through(codec, x)[0], x)


def test_ezm7_keeps_every_kind_of_value():
    x = np.arange(2**16, dtype="u2").view("f2")
    y, used = through("ezm7", x)
    assert used == "ezm7"
    assert np.array_equal(np.isnan(y), np.isnan(x))
    assert np.abs(y.view("u2").astype(int) - x.view("u2")).max() == 7


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_fpzip_is_lossless(dtype):
    pytest.importorskip("fpzip")
    smooth = noise((2, 3, 9, 10, 11), float).cumsum(-1).cumsum(-2) + 500
    for x in (smooth, smooth.ravel(), smooth[0, 0] * np.finfo(dtype).smallest_subnormal):
        y, used = through("fpzip", x.astype(dtype))
        assert used == "fpzip"
        assert_same(y, x.astype(dtype))
    bits = np.random.default_rng(0).integers(0, 256, 8000, np.uint8).view(dtype)
    for x in (bits, bits[np.isfinite(bits)], np.zeros(10**6, dtype), -np.zeros(1, dtype)):
        assert_same(through("fpzip", x)[0], x)


def test_codecs_that_cannot_be_written_are_refused_before_a_file_is_made(path):
    for codec, message in [("gzip", "is unknown; choose from zip"), ("q4k", "cannot be written")]:
        with pytest.raises(ValueError, match=message):
            ccvnn.save(path, {"x": 1.0}, codec)
    assert not path.exists()
