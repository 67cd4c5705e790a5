import array
import ctypes

import numpy as np
import pytest
import threadpoolctl

import ccvnn
from ccvnn import nn, ops, optim


class WithArray:
    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return self.data


class WithDLPack:
    def __init__(self, data):
        self.__dlpack = data.__dlpack__

    def __dlpack__(self, **options):
        return self.__dlpack(**options)

    def __dlpack_device__(self):
        return 1, 0


class WithInterface:
    def __init__(self, data):
        self.data = data

    @property
    def __array_interface__(self):
        return self.data.__array_interface__


class OnAnotherDevice(WithDLPack):
    def __dlpack__(self, **options):
        raise BufferError("it is on a GPU")


KINDS = [WithArray, WithDLPack, WithInterface, memoryview, np.ctypeslib.as_ctypes]
X = np.linspace(0.1, 2, 24).reshape(8, 3)
Y = X[:, :1] ** 2


def cube(x):
    return np.sum(x**3)


def model():
    return nn.Sequential([nn.Dense(2), nn.Dense(1)]).build(X, rng=0)


def joined():
    a, b = nn.Input(), nn.Input()
    return nn.Model([a, b], nn.Dense(1)(a * b)).build(X, X, rng=0)


def stepped(kind):
    net = model()
    return nn.Trainer(net, lambda x: cube(net(x)), optim.SGD()).step(kind(X))


def copied(kind):
    net = model()
    net.copy_from({key: kind(2 * value) for key, value in net.parameters().items()})
    return net(X)


USES = {
    "command": lambda kind: ops.add(kind(X), kind(Y)),
    "backward": lambda kind: ops.exp.backward(kind(X), kind(X)),
    "jit": lambda kind: ccvnn.jit(lambda d: cube(d["x"][0]))({"x": [kind(X)]}),
    "captured": lambda kind: ccvnn.jit(lambda x: x * kind(X))(X),
    "grad": lambda kind: ccvnn.grad(cube)(kind(X)),
    "jvp": lambda kind: ccvnn.jvp(cube, (kind(X),), (kind(X),)),
    "vjp": lambda kind: ccvnn.vjp(np.sin, kind(X))[1](kind(X)),
    "vmap": lambda kind: ccvnn.vmap(cube)(kind(X)),
    "stop_gradient": lambda kind: ops.exp(ccvnn.stop_gradient(kind(X))),
    "layer": lambda kind: nn.Dense(2).build(kind(X), rng=0)(kind(X)),
    "loss": lambda kind: nn.losses.mse(kind(X), kind(2 * X)),
    "predict": lambda kind: (model().predict(kind(X)), model().predict(kind(X), batch_size=4)),
    "several inputs": lambda kind: joined().predict([kind(X), kind(X)]),
    "fit": lambda kind: model().fit(
        kind(X), kind(Y), sample_weight=kind(Y), validation_data=[kind(X), kind(Y)], rng=0
    )["val_loss"],
    "batches": lambda kind: model().evaluate([(kind(X), kind(Y))]),
    "Trainer": stepped,
    "copy_from": copied,
}


@pytest.mark.parametrize("use", USES)
def test_other_arrays_give_what_numpys_do(use):
    expected = USES[use](np.asarray)
    for kind in KINDS:
        np.testing.assert_array_equal(USES[use](kind), expected, strict=True, err_msg=str(kind))


def test_other_arrays_are_saved(tmp_path):
    ccvnn.save(tmp_path / "file", {str(i): kind(X) for i, kind in enumerate(KINDS)})
    np.testing.assert_array_equal(list(ccvnn.load(tmp_path / "file").values()), [X] * len(KINDS))


def test_a_buffer_keeps_its_dtype_and_bytes_stay_text():
    for buffer, dtype in [
        (array.array("f", [1, 2]), np.float32),
        (bytearray([1, 2]), np.uint8),
        ((ctypes.c_int16 * 2)(1, 2), np.int16),
    ]:
        np.testing.assert_array_equal(ops.add(buffer, buffer), np.array([2, 4], dtype), strict=True)
    assert ccvnn.jit(lambda x, how: x * (how == b"on"))(2.0, b"on") == 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_to_a_captured_array_is_seen(kind):
    data = np.ones(3)
    gain = kind(data)
    f = ccvnn.jit(lambda x: x * gain)
    assert f(X[0]).tolist() == X[0].tolist()
    data[1] = 0
    assert f(X[0])[1] == 0


def test_an_array_elsewhere_is_refused():
    with pytest.raises(TypeError, match=r"must be on the CPU.*it is on a GPU"):
        ops.exp(OnAnotherDevice(X))


def test_threadpoolctl_lists_and_limits_the_pool():
    before = ccvnn.get_num_threads()
    (ours,) = [info for info in threadpoolctl.threadpool_info() if info["user_api"] == "ccvnn"]
    assert ours["num_threads"] == before
    with threadpoolctl.threadpool_limits(1):
        assert ccvnn.get_num_threads() == 1
        with threadpoolctl.threadpool_limits(3, user_api="ccvnn"):
            assert ccvnn.get_num_threads() == 3
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        assert ccvnn.get_num_threads() == before
