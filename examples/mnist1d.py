"""Reproduce the table of "Scaling Down Deep Learning with MNIST-1D" (Greydanus and Kobak).

Their package generates the data offline: `pip install mnist1d matplotlib`. The learning curves go
to mnist1d.png, or to the path given as an argument.
"""

import sys
import time
from pathlib import Path

import numpy as np

from ccvnn import nn, optim

# This script has the package's name, so its own folder must not be searched.
sys.path = [
    folder for folder in sys.path if Path(folder).resolve() != Path(__file__).resolve().parent
]
from mnist1d.data import make_dataset  # noqa: E402


def mlp():
    x = nn.Input((40,))
    h = nn.ReLU()(nn.Dense(100)(x))
    return nn.Model(x, nn.Dense(10)(h + nn.ReLU()(nn.Dense(100)(h))))


def cnn():
    x = nn.Input((40,))
    h = x[..., None]
    for size in (5, 3, 3):
        h = nn.ReLU()(nn.Conv1D(25, size, stride=2, padding=1)(h))
    return nn.Model(x, nn.Dense(10)(nn.Flatten()(h)))


MODELS = {"Logistic regression": (nn.Dense(10), 0.32), "MLP": (mlp(), 0.68), "CNN": (cnn(), 0.94)}
EPOCHS, BATCH = 100, 100

data = make_dataset()
x, x_test = data["x"].astype(np.float32), data["x_test"].astype(np.float32)
figure, short = None, []
print(f"{'Model':20} Paper  Here   Seconds")
for name, (model, published) in MODELS.items():
    start = time.perf_counter()
    # The test set is only watched: each model trains for a fixed time, and its last epoch counts.
    history = model.fit(
        x,
        data["y"],
        loss="cross_entropy",
        optimizer=optim.AdamW(
            1e-2, weight_decay=0.3, schedule=optim.CosineDecay(EPOCHS * len(x) // BATCH)
        ),
        epochs=EPOCHS,
        batch_size=BATCH,
        validation_data=(x_test, data["y_test"]),
        metrics=["accuracy"],
        rng=0,
    )
    accuracy = history["val_accuracy"][-1]
    print(f"{name:20} {published:.0%}    {accuracy:.1%}  {time.perf_counter() - start:.1f}")
    figure = history.plot(axes=figure and figure.axes, label=name)
    short += [name] * (accuracy < published - 0.03)

figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "mnist1d.png", dpi=150)
if short:
    sys.exit(f"more than 3 points below the paper: {', '.join(short)}")
