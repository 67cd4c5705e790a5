"""Drawing the sweep as one picture."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

COLUMNS = 3
MARGIN = 4.5  # the height of a panel's title and labels, in cells
SPAN = 8  # ratios beyond this, or its inverse, get the deepest colours


def _panel(axes, family, ratios):
    grid = np.full((len(family.down), len(family.across)), np.nan)
    for place, row in family.cells.items():
        grid[place] = ratios.get(row.name, np.nan)
    colours = colormaps["RdBu"].with_extremes(bad="0.75")
    image = axes.imshow(grid, colours, LogNorm(1 / SPAN, SPAN), aspect="auto")
    for (i, j), ratio in np.ndenumerate(grid):
        if np.isfinite(ratio):
            text = f"{ratio:.{2 if ratio < 1 else 1 if ratio < 10 else 0}f}"
            ink = "black" if 0.3 < ratio < 3.3 else "white"
            axes.text(j, i, text, color=ink, ha="center", va="center", size=9)
    across = [label.replace(" x ", "\nx ").replace("h ", "h\n") for label in family.across]
    axes.set_xticks(range(len(across)), across)
    axes.set_yticks(range(len(family.down)), family.down)
    axes.tick_params(length=0, labelsize=8)
    axes.set_title(family.name, size=10, weight="bold")
    axes.spines[:].set_visible(False)
    return image


def draw(families, ratios, path):
    """Deal the families' panels to columns of about equal height."""
    columns = [[] for _ in range(COLUMNS)]
    for family in families:
        min(columns, key=lambda column: sum(len(f.down) + MARGIN for f in column)).append(family)
    figure = Figure((16, 13), layout="constrained")
    figure.suptitle("The fastest peer's time over ccvnn's. Grey cells are left out.", size=13)
    *parts, side = figure.subfigures(1, COLUMNS + 1, width_ratios=[*[9] * COLUMNS, 1])
    for part, column in zip(parts, columns, strict=True):
        panels = part.subplots(len(column), height_ratios=[len(f.down) for f in column])
        for axes, family in zip(panels, column, strict=True):
            image = _panel(axes, family, ratios)
    ticks = np.geomspace(1 / SPAN, SPAN, 7)
    bar = side.colorbar(image, side.add_axes((0.1, 0.3, 0.2, 0.4)), ticks=ticks, format="{x:g}x")
    bar.minorticks_off()
    figure.savefig(path, dpi=90)
