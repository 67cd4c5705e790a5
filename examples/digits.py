"""Train on scikit-learn's 1,797 handwritten digits, save a checkpoint and load it into a copy."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from ccvnn import nn, optim

images, labels = load_digits(return_X_y=True)
x_train, x_test, y_train, y_test = train_test_split(
    (images / 16).astype(np.float32), labels, test_size=0.2, stratify=labels, random_state=0
)

x = nn.Input(shape=(64,))
h = nn.Sequential([nn.Dense(64), nn.Tanh()], name="stem")(x)
model = nn.Model([x], [nn.Dense(10)(h + nn.ReLU()(nn.Dense(64)(h)))])

start = time.perf_counter()
history = model.fit(
    x_train,
    y_train,
    loss="cross_entropy",
    optimizer=optim.Adam(3e-3),
    epochs=50,
    batch_size=64,
    rng=0,
)
print(f"trained in {time.perf_counter() - start:.2f} s, to a loss of {history['loss'][-1]:.4f}")

logits = model.predict(x_test)
accuracy = np.mean(logits.argmax(axis=1) == y_test)
print(f"held-out accuracy: {accuracy:.1%}")
if accuracy < 0.96:
    sys.exit("the accuracy is below 96%")

with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder, "digits.ckpt"))
    twin = model.copy()
    twin.build(x_test)
    twin.load(Path(folder, "digits.ckpt"))
if not np.array_equal(twin.predict(x_test), logits):
    sys.exit("the copy's predictions differ")
print("a copy loaded from the checkpoint gives the same predictions")
