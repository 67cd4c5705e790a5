"""Fit two overlapping peaks on a falling background, and give the fit's uncertainties."""

import argparse

import numpy as np
from matplotlib import pyplot

import ccvnn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", default="spectrum.png")
options = parser.parse_args()


def peak(energy, area, centre, width):
    return area / (width * np.sqrt(2 * np.pi)) * np.exp(-0.5 * ((energy - centre) / width) ** 2)


def spectrum(energy, area_1, centre_1, area_2, centre_2, width, background, decay):
    peaks = peak(energy, area_1, centre_1, width) + peak(energy, area_2, centre_2, width)
    return peaks + background * np.exp(-decay * energy)


truth = {"area 1": 150, "centre 1": 4.6, "area 2": 70, "centre 2": 5.7, "width": 0.4}
truth |= {"background": 120, "decay": 0.15}
energy = np.linspace(0, 10, 80)
expected = spectrum(energy, *truth.values())
sigma = np.sqrt(expected)
counts = np.random.default_rng(0).normal(expected, sigma)

guess = [100, 4.4, 100, 6, 0.5, 100, 0.1]
best, covariance = ccvnn.curve_fit(spectrum, energy, counts, guess, sigma, absolute_sigma=True)
pulls = (counts - spectrum(energy, *best)) / sigma
for name, value, error in zip(truth, best, np.sqrt(np.diag(covariance)), strict=True):
    print(f"{name:>10} = {value:7.3f} ± {error:.3f}  (truly {truth[name]})")
print(f"chi-squared: {pulls @ pulls:.1f} for {len(energy) - len(best)} degrees of freedom")

# The same derivatives carry the covariance over to the curve.
fine = np.linspace(0, 10, 500)
curve = spectrum(fine, *best)
slopes = ccvnn.jacobian(lambda p: spectrum(fine, *p))(best)
band = 1.96 * np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))

figure, (top, bottom) = pyplot.subplots(2, sharex=True, height_ratios=(3, 1), layout="constrained")
top.errorbar(energy, counts, sigma, fmt=".", color="0.4", linewidth=0.7, label="simulated data")
top.plot(fine, curve, label="fit")
top.fill_between(fine, curve - band, curve + band, alpha=0.25, linewidth=0, label="95% confidence")
top.set(ylabel="counts", title="Two peaks on a background")
top.legend(frameon=False)
bottom.axhline(0, color="C0")
bottom.plot(energy, pulls, ".", color="0.4")
bottom.set(xlabel="energy (keV)", ylabel="residual / sigma")
figure.savefig(options.plot, dpi=120)
print(f"wrote {options.plot}")
