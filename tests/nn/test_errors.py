"""Mistakes raise errors that name the cause and the user's line."""

import numpy as np
import pytest

import ccvnn
from ccvnn import nn, optim

X, Y = np.ones((4, 3), np.float32), np.zeros(4)
x, other = nn.Input(), nn.Input()
stray = nn.Dense(3)


def built():
    return nn.Sequential([nn.Dense(1)]).build(X)


def cycle():
    a = np.sin(x)
    b = np.cos(a)
    a.after(b)
    return b


class Fresh(nn.Layer):
    def forward(self, x):
        return nn.Dense(2)(x)


MISTAKES = {
    "units must be a whole number": lambda: nn.Dense(0),
    "expected True or False, not 8": lambda: nn.Dense(4, 8),
    "a name is a string": lambda: nn.Dense(1, name=3),
    "built for 3 features": lambda: built()(np.ones((2, 5))),
    "takes one array": lambda: nn.Dense(2)(X, X),
    "must be an instance of a layer": lambda: nn.Sequential([nn.Tanh]),
    "must all be nodes": lambda: nn.Add()(x, X),
    "not among its inputs": lambda: nn.Model(x, x + other),
    "do not depend on its input 1": lambda: nn.Model([x, other], x + 1),
    "appears twice": lambda: nn.Model([x, x], x + 1),
    "cycle": lambda: nn.Model(x, cycle()),
    "takes 1 inputs, not 2": lambda: nn.Model(x, x + 1)(X, X),
    r"batch of \(5,\)": lambda: nn.Model(y := nn.Input((5,)), y + 1)(X),
    r"a shape is a tuple, such as \(5,\)": lambda: nn.Input(5),
    "nn.Command": lambda: np.asarray(x),
    "no value yet": lambda: bool(x > 0),
    "has no 'shape'": lambda: (x + 1).shape,
    "no parameters yet": lambda: nn.Dense(1).parameters(),
    "needs an example": lambda: nn.Dense(1).summary(),
    "refers to a parameter": lambda: nn.Model(x, stray(x @ stray.param(0)))(X),
    "so none at 2": lambda: nn.Model(x, (d := nn.Dense(3))(x) @ d.param(2))(X),
    "would not be trained": lambda: Fresh()(X),
    "builder returns": lambda: nn.Dynamic(lambda spec: None)(X),
    "a slot is": lambda: nn.Command(np.add, [nn.IN, X]),
    "only floats can be trained": lambda: nn.Parameter(np.arange(3)).build(),
    "integer indices": lambda: nn.Embedding(5, 2)(X),
    "index is negative": lambda: nn.Embedding(5, 2)(np.array([-1])),
    "out of bounds": lambda: nn.Embedding(5, 2)(np.array([5])),
    "height, width, channels": lambda: nn.Conv2D(2, 3)(X),
    "odd size": lambda: nn.Conv1D(2, 4, padding="same"),
    "cut into 2 groups": lambda: nn.GroupNorm(2)(X),
    "same numbers": lambda: ccvnn.vmap(lambda x: nn.Dropout(0.5)(x, training=True))(X),
    "rate must be": lambda: nn.Dropout(1),
    "no loss or metric 'mes'": lambda: built().fit(X, Y, loss="mes"),
    "equal numbers of rows": lambda: built().fit(X, Y[:3]),
    "at least one": lambda: built().fit(X[:0], Y[:0]),
    "batch_size must be": lambda: built().fit(X, Y, batch_size=0),
    r"need targets of shape \(4, 1\), not \(4, 3\)": lambda: built().fit(X, X),
    "pairs every row": lambda: built().fit(X, Y, loss=lambda y, t: np.mean((2 * y - t) ** 2)),
    "every other": lambda: built().evaluate(X, Y[:, None], metrics=lambda y, t: y[:, 0] == t),
    "no gradient": lambda: nn.Dense(2).fit(X, Y, loss="accuracy"),
    "two or more classes": lambda: built().fit(X, Y, loss="cross_entropy"),
    "from 0 to 2": lambda: nn.Dense(3).fit(X, Y + 3, loss="cross_entropy"),
    "must be probabilities": lambda: nn.losses.binary_cross_entropy(Y + 2, Y),
    "dtype <U1": lambda: built().fit(X, list("abcd")),
    "iterable of .x, y. batches": lambda: built().fit(X),
    "lasts for one epoch": lambda: built().fit(iter([(X, Y)]), epochs=2),
    "no batches": lambda: built().fit([]),
    "finite and not negative": lambda: built().fit(X, Y, sample_weight=Y - 1),
    "all zero": lambda: built().fit(X, Y, sample_weight=Y),
    "expected an optimizer": lambda: built().fit(X, Y, optimizer="adam"),
    "nothing to train": lambda: nn.Dense(1, trainable=False).fit(X, Y),
    "cannot monitor 'f1'": lambda: built().fit(X, Y, callbacks=[nn.EarlyStopping("f1")]),
    "has none of the parameters": lambda: built().fit(X, Y, optimizer=optim.SGD(groups=NONE)),
    "one floating-point number": lambda: nn.Trainer(m := built(), m, optim.SGD()).step(X),
    "learning rate must be": lambda: optim.Adam(-1),
    "as schedule=": lambda: optim.Adam(optim.CosineDecay(5)),
    "no dampening": lambda: optim.SGD(nesterov=True, momentum=0.9, dampening=0.1),
}
NONE = {"t-nothing-*": optim.SGD()}


@pytest.mark.parametrize("cause", MISTAKES)
def test_mistake(cause):
    with pytest.raises((TypeError, ValueError, IndexError, AttributeError), match=cause) as caught:
        MISTAKES[cause]()
    assert f"at {__file__}:" in str(caught.value)


def test_a_fault_in_a_model_names_the_line_that_made_the_layer():
    wrong = nn.Dense(2)(x) + x
    with pytest.raises(ValueError, match=r"in add, made at .*: wrong = nn.Dense"):
        nn.Model(x, wrong)(X)


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Dense(1, name="a-0"), nn.Sequential([nn.Dense(1)], name="a")],
        [nn.Sequential([nn.Dense(1, name="b")], name="a"), nn.Dense(1, name="a-0-b")],
    ],
)
def test_two_layers_with_one_id(layers, tmp_path):
    with pytest.raises(ValueError, match="both have the id t-a-0-"):
        nn.Sequential(layers).build(X).save(tmp_path / "file")
    assert not list(tmp_path.iterdir())
