"""Residuals: against what the model expects, and in order against those of replicated data."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from bayesreg.report.plots import axes
from bayesreg.report.plots.axes import BLUE, DARK, GREY, ORANGE, Axes
from bayesreg_kernels.arrays import Floats

_MOST_NAMED = 6


def residuals(
    ax: Axes, x: Floats, values: Floats, labels: pd.Index | None, names: tuple[Hashable, str]
) -> None:
    """Draw standardised residuals, with lines at 0 and at 2 either side, and name the largest beyond."""
    ax.axhline(0, color=DARK, linewidth=0.8, gid="reference")
    for limit in (-2, 2):
        ax.axhline(limit, color=GREY, linewidth=0.8, linestyle="--")
    ax.plot(x, values, color=BLUE, alpha=0.8, gid="residual", **axes.dots(len(x)))
    axes.set_range(ax, "x", x.min(), x.max(), log=bool(0 < 100 * x.min() < x.max()))
    axes.set_range(ax, "y", min(values.min(), -2.3), max(values.max(), 2.3))
    if labels is not None:
        far = np.argsort(-np.abs(values))[: min(np.count_nonzero(np.abs(values) > 2), _MOST_NAMED)]
        axes.name_points(ax, x, values, {at: labels[at] for at in far.tolist()})
    axes.finish(ax, *names, {})


def ordered(ax: Axes, observed: Floats, replicated: Floats) -> None:
    """Draw ordered residuals against the lower, median and upper of replicates' at the same places."""
    lower, median, upper = replicated
    band = ax.fill_between(median, lower, upper, color=BLUE, alpha=0.2, linewidth=0)
    ax.plot(median, median, color=BLUE, linewidth=0.8)
    (points,) = ax.plot(median, observed, color=ORANGE, gid="residual", **axes.dots(len(observed)))
    legend = {"Observed": points, "95% of replicated data": band}
    axes.finish(ax, "Median of replicated data", "Ordered standardised residual", legend)
