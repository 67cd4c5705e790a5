"""The record of a training run."""

from typing import Any

import numpy as np

from ccvnn.extras import need


class History(dict[str, list[float]]):
    """Each epoch's "loss" and metrics, and the same with ``val_`` in front for validation data."""

    @property
    def epochs(self) -> int:
        """How many have been run."""
        return len(self.get("loss", ()))

    def plot(self, *names: str, axes: Any = None, label: str = "") -> Any:
        """Draw the curves with Matplotlib, and return the figure.

        Parameters
        ----------
        *names : str
            The measures to draw, a panel for each; by default all. Validation curves are dashed.
        axes : Axes or sequence of them, optional
            Where to draw, such as the ``.axes`` of another history's figure.
        label : str, optional
            Names this run in the legend.
        """
        pyplot, ticker = need("matplotlib.pyplot", "plots"), need("matplotlib.ticker", "plots")
        names = names or tuple(name for name in self if not name.startswith("val_"))
        if not names or any(name not in self for name in names):
            raise ValueError(f"the history has {list(self)}, so it cannot draw {list(names)}")
        if axes is None:
            size = 4.4 * len(names) + 2, 3.6
            axes = pyplot.subplots(1, len(names), figsize=size, layout="constrained")[1]
        panels = np.ravel(axes)
        for name, panel in zip(names, panels, strict=True):
            colour = None
            for key, style in ((name, "-"), (f"val_{name}", "--")):
                if values := self.get(key):
                    part = "validation" if key.startswith("val_") else "training"
                    text = f"{label}, {part}" if label else part
                    marker = "o" if len(values) == 1 else ""
                    epochs = range(1, len(values) + 1)
                    (line,) = panel.plot(epochs, values, style + marker, color=colour, label=text)
                    colour = line.get_color()
            drawn = np.concatenate([line.get_ydata() for line in panel.lines])
            wide = drawn.min() > 0 and drawn.max() > 30 * drawn.min()
            panel.set(xlabel="epoch", yscale="log" if wide else "linear")
            panel.set_ylabel(name, parse_math=False)
            panel.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
        panels[-1].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        return panels[0].figure
