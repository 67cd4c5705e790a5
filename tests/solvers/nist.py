"""NIST's reference problems for nonlinear regression."""

import re
from typing import Any, NamedTuple

import numpy as np


def saturation(x, a, k):
    return a * (1 - np.exp(-k * x))


def two_peaks(x, a, k, b, left, u, c, right, v):
    peaks = b * np.exp(-((x - left) ** 2) / u**2) + c * np.exp(-((x - right) ** 2) / v**2)
    return a * np.exp(-k * x) + peaks


def three_decays(x, a, u, b, v, c, w):
    return a * np.exp(-u * x) + b * np.exp(-v * x) + c * np.exp(-w * x)


MODELS = {
    "Bennett5": lambda x, a, b, c: a * (b + x) ** (-1 / c),
    "BoxBOD": saturation,
    "Chwirut1": lambda x, a, b, c: np.exp(-a * x) / (b + c * x),
    "Eckerle4": lambda x, a, b, c: a / b * np.exp(-0.5 * ((x - c) / b) ** 2),
    "Gauss1": two_peaks,
    "Gauss2": two_peaks,
    "Kirby2": lambda x, a, b, c, d, e: (a + b * x + c * x**2) / (1 + d * x + e * x**2),
    "Lanczos1": three_decays,
    "Lanczos2": three_decays,
    "Lanczos3": three_decays,
    "MGH10": lambda x, a, b, c: a * np.exp(b / (x + c)),
    "MGH17": lambda x, a, b, c, u, v: a + b * np.exp(-x * u) + c * np.exp(-x * v),
    "Misra1a": saturation,
    "Misra1c": lambda x, a, b: a * (1 - (1 + 2 * b * x) ** -0.5),
    "Misra1d": lambda x, a, b: a * b * x / (1 + b * x),
    "Nelson": lambda x, a, b, c: a - b * x[0] * np.exp(-c * x[1]),
    "Rat42": lambda x, a, b, c: a / (1 + np.exp(b - c * x)),
    "Roszman1": lambda x, a, b, c, d: a - b * x - np.arctan(c / (x - d)) / np.pi,
}


class Problem(NamedTuple):
    x: Any
    y: Any
    first_start: Any
    second_start: Any
    certified: Any
    deviations: Any


def read(path):
    rows = re.findall(r"(?m)^ *b\d+ *=(.*)$", path.read_text())
    y, *x = np.loadtxt(path, skiprows=60, unpack=True)
    return Problem(np.squeeze(x), np.log(y) if path.stem == "Nelson" else y, *np.loadtxt(rows).T)
