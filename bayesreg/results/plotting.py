"""What each kind of plot shows of a fit. The drawing itself is in `bayesreg.report.plots`."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.errors import check_choice
from bayesreg.inference.diagnostics import SEED
from bayesreg.posteriors.mixture import Mixture
from bayesreg.posteriors.transformed import Elementwise, apply
from bayesreg.report import plots
from bayesreg.results.checks import ordered_residuals
from bayesreg.results.density_plots import Drawing, Names, chosen_rows, hyperposterior, joint, posterior
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Ints, floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bayesreg.results.results import Results

_MOST_RAW = 200  # more raw estimates than this would bury the intervals
_FUNNEL_LEVELS = np.array([[0.001, 0.025, 0.5, 0.975, 0.999]])


def _estimates(table: Table, rows: Ints, transform: Elementwise | None) -> pd.DataFrame:
    """Return the intervals and raw estimates of some rows, on the scale wanted."""
    part = Table(table._marginals.take(rows), table._joint, table.index[rows])
    frame = (part if transform is None else part.transform(transform)).quantile([0.025, 0.5, 0.975])
    frame.columns = ["lower", "median", "upper"]
    extras = {name: values[rows] for name, values in table._extras.items()}
    raw = {"raw": extras["raw"]} if "raw" in extras and len(rows) <= _MOST_RAW else {}
    if raw and "se" in extras:
        raw |= {"raw_lower": raw["raw"] - 1.96 * extras["se"], "raw_upper": raw["raw"] + 1.96 * extras["se"]}
    return pd.DataFrame(frame).assign(
        **{name: x if transform is None else apply(transform, x) for name, x in raw.items()}
    )


def _quantity(results: "Results", table: Table, transform: Elementwise | None = None) -> str:
    """Name what the table's rows measure."""
    name = results._quantity() if table is results._group_table() else "estimate"
    if transform is None:
        return name
    function = getattr(transform, "__name__", "")
    return f"{function if function.isidentifier() else 'f'}({name})"


def _groups_or_parameters(results: "Results") -> Table:
    groups = results._group_table()
    return results if groups is None or not len(groups) else groups


def _forest(results: "Results", *, rows: Names = None, transform: Elementwise | None = None) -> Drawing:
    table, chosen = chosen_rows(results, rows, _groups_or_parameters(results))
    frame, overall = _estimates(table, chosen, transform), None
    if table is not results and results.index[0] in ("mu", "mean"):
        overall = pd.concat(
            [_estimates(part, np.arange(1), transform) for part in (results, results.new_group)]
        )
    quantity = _quantity(results, table, transform)
    return partial(plots.forest, frame=frame, overall=overall, quantity=quantity), len(frame) + 3


def _caterpillar(results: "Results", *, rows: Names = None, transform: Elementwise | None = None) -> Drawing:
    table, chosen = chosen_rows(results, rows, _groups_or_parameters(results))
    frame = _estimates(table, chosen, transform)
    return partial(plots.caterpillar, frame=frame, quantity=_quantity(results, table, transform)), 0


def _raw_estimates(results: "Results", table: Table | None, kind: str) -> pd.DataFrame:
    """Return the groups' raw estimates and sizes, with their positions as ``row``; empty groups have none."""
    if table is None or not np.isfinite(table._extras.get("raw", np.nan)).any():
        raise ValueError(
            f'A {kind} plot needs groups with raw estimates, and this fit has none. Try "forest".'
        )
    frame = pd.DataFrame({**table._extras, "row": np.arange(len(table))}, index=table.index)
    return frame[np.isfinite(frame["raw"].to_numpy())]


def _shrinkage(results: "Results") -> Drawing:
    frame = _raw_estimates(results, results._group_table(), "shrinkage")
    frame = frame.assign(mean=results.groups.params.to_numpy()[frame["row"]])
    return partial(plots.shrinkage, frame=frame, quantity=results._quantity()), 0


def _funnel(results: "Results") -> Drawing:
    try:
        groups = results.groups
    except (AttributeError, ValueError):
        groups = None
    frame, outcomes = _raw_estimates(results, groups, "funnel"), results._outcomes()
    by = "se" if "se" in frame else "size"
    if groups is None or not groups.index.equals(outcomes.observed.index):
        raise ValueError(
            'A funnel plot needs one outcome for each group, and this fit has several. Try "caterpillar".'
        )
    frame = frame[np.isfinite(frame[by].to_numpy())]
    sizes, first = np.unique(frame[by], return_index=True)
    spread = np.searchsorted(
        sizes, np.geomspace(sizes[-1] / 1e4 if sizes[0] == 0 else sizes[0], sizes[-1], 40)
    )
    first = first[np.unique(np.r_[0, np.minimum(spread, len(sizes) - 1)])]
    points = outcomes.draw(400, np.random.default_rng(SEED))
    units = frame["row"].to_numpy()
    predicted = Mixture(np.full(len(points), 1 / len(points)), partial(outcomes.given, points), units[first])
    limits = predicted.quantile(_FUNNEL_LEVELS)
    if predicted.discrete and by == "se":  # the raw estimates are not the counts' own rates, but log odds
        sd = np.hypot(frame[by].to_numpy()[first, None], results.new_group.bse.iloc[0])
        limits, quantity = sd * special.ndtri(_FUNNEL_LEVELS), f"raw {results._quantity()}"
    elif predicted.discrete:
        # Interpolating within each count's step turns a sawtooth into a curve (Spiegelhalter 2005).
        steps = [
            (predicted.cdf(k) - q) / predicted.pdf(k)
            for k, q in zip(limits.T, _FUNNEL_LEVELS[0], strict=True)
        ]
        limits = np.clip(limits - floats(steps).T + 0.5, *predicted.quantile(floats([[0, 1]])).T[:, :, None])
        unit = (frame["raw"] @ frame["size"]) / (outcomes.observed.sum() or np.nan)
        limits *= np.nan_to_num(unit, nan=1.0) / frame["size"].to_numpy()[first, None]
        quantity = f"raw {results._quantity()}"
    else:
        # With covariates each group has a centre of its own, so all are moved to a common one.
        centres = Mixture(np.full(20, 1 / 20), partial(outcomes.given, points[:20]), units).moments()[0]
        offsets = centres - centres.mean()
        frame, limits = frame.assign(raw=frame["raw"] - offsets), limits - offsets[first, None]
        quantity = f"raw {results._quantity()}{', adjusted for covariates' if np.ptp(centres) else ''}"
    bounds = pd.DataFrame(limits, index=pd.Index(frame[by].to_numpy()[first], name=by))
    return partial(plots.funnel, points=frame, limits=bounds, quantity=quantity), 0


def _dose_response(results: "Results", *, dose: Hashable | None = None) -> Drawing:
    curve, observed = results._dose_response(dose)
    return partial(
        plots.dose_response, curve=curve, observed=observed, outcome=f"P({results._describe().outcome})"
    ), 0


def _check(results: "Results") -> Drawing:
    results._need_data("A predictive check")
    observed, replicated = ordered_residuals(results._outcomes())
    return partial(plots.residuals, observed=observed, replicated=replicated), 0


_KINDS: dict[str, Callable[..., Drawing]] = {
    "posterior": posterior,
    "joint": joint,
    "hyperposterior": hyperposterior,
    "forest": _forest,
    "caterpillar": _caterpillar,
    "shrinkage": _shrinkage,
    "funnel": _funnel,
    "dose-response": _dose_response,
    "check": _check,
}


def default_kind(results: "Results") -> str:
    """Return the plot that suits the number of groups or parameters."""
    size = len(_groups_or_parameters(results))
    return "posterior" if size == len(results) == 1 else "forest" if size <= 40 else "caterpillar"


def plot(results: "Results", kind: str, ax: "Axes | None", options: dict[str, Any]) -> "Axes":
    """Return the answer of `Results.plot`. No figure is opened for a plot that is refused."""
    check_choice("kind", kind, _KINDS)
    given = {name: value for name, value in options.items() if value is not None}
    if unused := given.keys() - (_KINDS[kind].__kwdefaults__ or {}).keys():
        raise ValueError(f"A {kind} plot has no use for {min(unused)}.")
    draw, rows = _KINDS[kind](results, **given)
    ax = plots.new_axes(rows) if ax is None else ax
    draw(ax)
    return ax
