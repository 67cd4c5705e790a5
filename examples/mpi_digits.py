"""Train on the handwritten digits with any number of processes, to the same parameters.

Run it alone, or as ``mpiexec -n 4 python mpi_digits.py``.
"""

import numpy as np
from sklearn.datasets import load_digits

import ccvnn
from ccvnn import nn, optim

comm = ccvnn.mpi.world()

images, labels = load_digits(return_X_y=True)
x, held_out = images / 16, np.arange(len(labels)) % 5 == 0

model = nn.Sequential([nn.Dense(64), nn.BatchNorm(), nn.ReLU(), nn.Dropout(0.1), nn.Dense(10)])
history = model.fit(
    x[~held_out],
    labels[~held_out],
    loss="cross_entropy",
    optimizer=optim.Adam(1e-2),
    epochs=20,
    batch_size=128,
    validation_data=(x[held_out], labels[held_out]),
    metrics=["accuracy"],
    callbacks=[nn.EarlyStopping(patience=5)],
    rng=0,
    comm=comm,
)

if comm.rank == 0:
    best = np.argmin(history["val_loss"])
    print(f"ranks: {comm.size}, best epoch: {best + 1}, its loss: {history['val_loss'][best]:.8f}")
    print(f"held-out accuracy: {history['val_accuracy'][best]:.1%}")
