"""Series, frames and xarray's arrays give their own library's answer, or an error."""

import numpy as np
import pytest

import ccvnn
import ccvnn.numpy as cnp
from ccvnn import nn, ops, optim

pd = pytest.importorskip("pandas")

SERIES = pd.Series([1.0, np.nan, 3, 7], index=[3, 2, 1, 0])
FRAME = pd.DataFrame({"a": [1.0, 2, 4], "b": [3.0, np.nan, 5], "c": [0.5, 1, 9]}, index=[5, 3, 4])
MIXED = pd.DataFrame({"a": [1.5, 2], "n": [7, 2], "name": ["u", "v"], "id": [2**60 + 1, 0]})
W = np.array([1.0, 2, 3])


def check(function, *args):
    expected = np.asarray(function(*args))
    np.testing.assert_allclose(ccvnn.jit(function)(*args), expected, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda s, k: s.std(),
        lambda s, k: np.std(s),
        lambda s, k: (k * s).var(ddof=0) + s.mean() + s.min() + s.prod(),
        lambda s, k: np.sum(np.exp(-s / k) * s),
        lambda s, k: s.sum(skipna=False),
        lambda s, k: s.std() if isinstance(s, pd.Series) else k,
        lambda s, k: np.cumsum(s) + s.clip(k, 5).abs() * (s > k).any(),
        lambda s, k: s.values[0] + s.to_numpy().sum(),
        lambda s, k: s.iloc[0] * len(s) + s.iloc[2:].std(),
        lambda s, k: np.where(s > k, s, 0).std(),
        lambda s, k: cnp.asarray(s)[2:].std(),
        lambda s, k: (s - s.mean()) / s.std(),
        lambda s, k: (s.values * k * SERIES).std(),
    ],
)
def test_a_series(function):
    check(function, SERIES, 2.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda df, w: df["a"] * w[0] + df.c,
        lambda df, w: df[["c", "a"]].values,
        lambda df, w: df.std(),
        lambda df, w: df.mean()["b"] + df.iloc[1]["c"],
        lambda df, w: (df - df.mean()).sum(axis=1),
        lambda df, w: (df @ w).std(),
        lambda df, w: (w @ df).mean(),
        lambda df, w: df.dot(w).std() + df["a"].dot(df["c"]),
        lambda df, w: np.trapezoid(w[0] * df["a"]),
        lambda df, w: np.linalg.solve((xs := df[["a", "c"]]).T @ xs, xs.T @ df["a"] + 1).std(),
        lambda df, w: (df @ np.outer(w, w)).std(),
        lambda df, w: df.T.sum() + df["a"],
        lambda df, w: np.mean(df * w),
        lambda df, w: sum(df[name] for name in df.columns),
    ],
)
def test_a_frame(function):
    check(function, FRAME, W)


def test_columns_keep_their_dtypes():
    check(lambda df: df["n"] // 2, MIXED)
    check(lambda df: df[["a", "n"]].to_numpy(), MIXED)
    for function in (lambda df: df["name"], lambda df: df["id"], lambda df: df.values):
        with pytest.raises(TypeError, match="plain numbers"):
            ccvnn.jit(function)(MIXED)


@pytest.mark.parametrize(
    "function",
    [
        lambda s: s[0],
        lambda s: s.diff(),
        lambda s: np.argmax(s),
        lambda s: s[1:] - s[:-1],
        lambda s: s + SERIES[::-1],
        lambda s: s.astype(int),
        lambda s: 0 in s,
        lambda s: hasattr(s, "index"),
    ],
)
def test_what_labels_would_change_is_refused(function):
    with pytest.raises((TypeError, ValueError), match=r"\.to_numpy\(\)"):
        ccvnn.jit(function)(SERIES)


def test_labels_must_line_up_but_may_change():
    traces = []
    f = ccvnn.jit(lambda a, b: traces.append(1) or a - b)
    for rows in (SERIES[:2], SERIES[2:]):
        np.testing.assert_array_equal(f(rows, 2 * rows), -rows)
    assert len(traces) == 1
    with pytest.raises(ValueError, match="cannot align"):
        f(SERIES[2:], SERIES[2:][::-1])
    check(lambda s: s[1], pd.Series([4.0, 5]))
    first = ccvnn.jit(lambda df: df["a"])
    np.testing.assert_array_equal(first(FRAME), first(FRAME[["c", "b", "a"]]))


def test_labels_go_through_transforms():
    series = pd.Series([1.0, 2, 3])
    np.testing.assert_allclose(ccvnn.grad(lambda s: s.std())(series), [-0.5, 0, 0.5])
    assert ccvnn.grad(lambda k, df: (k * df["b"]).mean())(1.0, FRAME) == 4
    assert ccvnn.jvp(lambda s: s.std(), (series,), (W,)) == (1, 1)
    scaled = ccvnn.vmap(lambda k, s: k * s.std(), (0, None))
    np.testing.assert_allclose(scaled(W, series), W)
    np.testing.assert_array_equal(ccvnn.vmap(lambda row: row[0])(FRAME), FRAME["a"])
    assert ccvnn.scan(lambda total, x: (total + x, x), 0.0, series)[0] == 6
    assert ccvnn.cond(True, lambda s: s.std(), lambda s: s.sum(), series) == 1


def test_our_own_functions_take_the_numbers():
    frame = FRAME[["a", "c"]]
    np.testing.assert_array_equal(ccvnn.jit(lambda df: ops.softmax(df))(frame), ops.softmax(frame))
    net = nn.Dense(1).build(frame.values, rng=0)
    expected = nn.losses.mse(net(frame.values)[:, 0], FRAME["a"].values)
    trainer = nn.Trainer(
        net, lambda df: nn.losses.mse(net(df[["a", "c"]])[:, 0], df["a"]), optim.SGD()
    )
    np.testing.assert_allclose(trainer.step(FRAME), expected)


def test_xarray():
    xr = pytest.importorskip("xarray")
    a = xr.DataArray([[1.0, 2], [np.nan, 9]], dims=("x", "y"), coords={"x": [1, 0]})
    for function in (
        lambda a: a.std() + np.mean(a),
        lambda a: a - a.mean("x"),
        lambda a: a.sum(dim="y") * a.T.sum(axis=0),
        lambda a: a[0] * a.values[0],
    ):
        check(function, a)
    for function in (lambda a: a - a.T, lambda a: a - a.mean("y"), lambda a: a.mean("x") - a):
        with pytest.raises(ValueError, match="cannot align"):
            ccvnn.jit(function)(a)


def test_polars():
    frame = pytest.importorskip("polars").DataFrame({"a": [1.0, 2], "n": [3, 4], "b": [1.0, None]})
    check(lambda df, k: df["a"] * k + df["n"].to_numpy(), frame, 2.0)
    for function in (lambda df: df["a"].std(), lambda df: df["b"], lambda df: df[0]):
        with pytest.raises(TypeError, match="cannot be traced"):
            ccvnn.jit(function)(frame)


def test_solvers():
    frame = pd.DataFrame({"t": [0.0, 1, 2], "y": [1.0, np.nan, 5]})
    found = ccvnn.minimize(lambda a, df: ((df["y"] - a) ** 2).sum(), 0.0, args=(frame,))
    np.testing.assert_allclose(found.x, 3, 1e-6)
    found, _ = ccvnn.curve_fit(lambda _, a: a * frame["t"], W, 2 * W - 2, [1.0])
    np.testing.assert_allclose(found, [2], 1e-6)
    path = ccvnn.odeint(lambda y, t: -y, frame["t"], np.array([0.0, 1]))
    np.testing.assert_allclose(path[1], frame["t"] / np.e, 1e-5)
