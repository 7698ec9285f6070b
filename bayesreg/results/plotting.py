"""What each kind of plot shows of a fit. The drawing itself is in `bayesreg.report.plots`."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.distributions.families import Normal
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.transformed import Elementwise, apply
from bayesreg.errors import check_choice
from bayesreg.inference.diagnostics import SEED
from bayesreg.report import plots
from bayesreg.results.checks import ordered_residuals
from bayesreg.results.density_plots import Drawing, Names, chosen_rows, hyperposterior, joint, posterior
from bayesreg.results.protocol import Fit, Outcomes, need_data
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats, Ints, floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_RAW = 200  # more raw estimates than this would bury the intervals
_FUNNEL_LEVELS = np.array([[0.001, 0.025, 0.5, 0.975, 0.999]])


def _estimates(table: Table, rows: Ints, transform: Elementwise | None) -> pd.DataFrame:
    """Return the intervals and raw estimates of some rows, on the scale wanted."""
    part = table.take(rows)
    frame = (part if transform is None else part.transform(transform)).quantile([0.025, 0.5, 0.975])
    frame.columns = ["lower", "median", "upper"]
    extras = part.extras
    raw = {"raw": extras["raw"]} if "raw" in extras and len(rows) <= _MOST_RAW else {}
    if raw and "se" in extras:
        raw |= {"raw_lower": raw["raw"] - 1.96 * extras["se"], "raw_upper": raw["raw"] + 1.96 * extras["se"]}
    return pd.DataFrame(frame).assign(
        **{name: x if transform is None else apply(transform, x) for name, x in raw.items()}
    )


def _quantity(results: Fit, table: Table, transform: Elementwise | None = None) -> str:
    """Name what the table's rows measure."""
    name = results.display().quantity if table is results.display().groups else "estimate"
    if transform is None:
        return name
    function = getattr(transform, "__name__", "")
    return f"{function if function.isidentifier() else 'f'}({name})"


def _groups_or_parameters(results: Fit) -> Table:
    groups = results.display().groups
    return results.parameters if groups is None or not len(groups) else groups


def _forest(results: Fit, *, rows: Names = None, transform: Elementwise | None = None) -> Drawing:
    table, chosen = chosen_rows(results, rows, _groups_or_parameters(results))
    frame, overall = _estimates(table, chosen, transform), None
    if table is not results.parameters and (centre := results.display().centre) is not None:
        parts = (results.parameters, centre), (results.new_group, 0)
        overall = pd.concat([_estimates(part, np.array([row]), transform) for part, row in parts])
    quantity = _quantity(results, table, transform)
    return partial(
        plots.forest, frame=frame, overall=overall, quantity=quantity, log=transform is np.exp
    ), len(frame) + 3


def _caterpillar(results: Fit, *, rows: Names = None, transform: Elementwise | None = None) -> Drawing:
    table, chosen = chosen_rows(results, rows, _groups_or_parameters(results))
    frame = _estimates(table, chosen, transform)
    return partial(plots.caterpillar, frame=frame, quantity=_quantity(results, table, transform)), 0


def _raw_estimates(table: Table | None, kind: str) -> pd.DataFrame:
    """Return the groups' raw estimates and sizes, with their positions as ``row``; empty groups have none."""
    if table is None or not np.isfinite(table.extras.get("raw", np.nan)).any():
        raise ValueError(
            f'A {kind} plot needs groups with raw estimates, and this fit has none. Try "forest".'
        )
    frame = pd.DataFrame({**table.extras, "row": np.arange(len(table))}, index=table.index)
    return frame[np.isfinite(frame["raw"].to_numpy())]


def _shrinkage(results: Fit) -> Drawing:
    frame = _raw_estimates(results.display().groups, "shrinkage")
    frame = frame.assign(mean=results.groups.params.to_numpy()[frame["row"]])
    return partial(plots.shrinkage, frame=frame, quantity=results.display().quantity), 0


def _funnel(results: Fit) -> Drawing:
    try:
        groups: Table | None = results.groups
    except ValueError:
        groups = None
    frame, outcomes = _raw_estimates(groups, "funnel"), results.outcomes()
    by, labels = next(name for name in ("se", "n", "size") if name in frame), outcomes.observed.index
    frame = frame[np.isfinite(frame[by].to_numpy())]
    if outcomes.grouped is not None:
        raise ValueError('A funnel plot needs one estimate for each group, not several. Try "caterpillar".')
    units = (
        frame["row"].to_numpy()
        if results.groups.index.equals(labels)
        else labels.get_indexer_for(frame.index)
    )
    sizes, first = np.unique(frame[by], return_index=True)
    spread = np.searchsorted(sizes, np.geomspace(sizes[0] or sizes[-1] / 1e4 or 1, sizes[-1] or 1, 40))
    first = first[np.unique(np.r_[0, np.minimum(spread, len(sizes) - 1)])]
    points, quantity = outcomes.draw(400, np.random.default_rng(SEED)), f"raw {results.display().quantity}"
    predicted = _averaged(outcomes, points, units[first])
    if not predicted.discrete:
        # With covariates each group has a centre of its own, so all are moved to a common one.
        centres = _averaged(outcomes, points[:40], units).moments()[0]
        offsets = centres - centres.mean()
        frame = frame.assign(raw=frame["raw"] - offsets)
        limits = predicted.quantile(_FUNNEL_LEVELS) - offsets[first, None]
        quantity += ", adjusted" * bool(np.ptp(centres) > 1e-9 * np.ptp(limits))
    elif by == "se":  # estimates made from counts: a new group's parameter, plus a normal error
        new = results.new_group.quantile((np.arange(1_000) + 0.5) / 1_000).to_numpy()
        noisy = Normal(new, frame["se"].to_numpy()[:, None])
        limits = Mixture(np.full(1_000, 1e-3), noisy.__getitem__, first).quantile(_FUNNEL_LEVELS)
    else:
        unit = np.nan_to_num((frame["raw"] @ frame["size"]) / (outcomes.observed.sum() or np.nan), nan=1.0)
        limits = _interpolated(predicted) * unit / frame["size"].to_numpy()[first, None]
    bounds = pd.DataFrame(limits, index=pd.Index(frame[by].to_numpy()[first], name=by))
    return partial(plots.funnel, points=frame, limits=bounds, quantity=quantity), 0


def _averaged(outcomes: Outcomes, points: Floats, units: Ints) -> Mixture:
    return Mixture(np.full(len(points), 1 / len(points)), partial(outcomes.given, points), units)


def _interpolated(counts: Mixture) -> Floats:
    """Return limits within each count's step, which turns a sawtooth into a curve (Spiegelhalter 2005)."""
    limits, (least, most) = counts.quantile(_FUNNEL_LEVELS), counts.quantile(floats([[0, 1]])).T
    steps = [(counts.cdf(k) - q) / counts.pdf(k) for k, q in zip(limits.T, _FUNNEL_LEVELS[0], strict=True)]
    return floats(np.clip(limits.T - steps + 0.5, least, most).T)


def _dose_response(results: Fit, *, dose: Hashable | None = None) -> Drawing:
    if (along := results.display().curve) is None:
        raise ValueError('A dose-response plot needs a regression with a numeric predictor. Try "forest".')
    curve, observed = along(dose)
    return partial(plots.dose_response, curve=curve, observed=observed, outcome=results.display().response), 0


def _check(results: Fit) -> Drawing:
    need_data(results, "A predictive check")
    observed, replicated = ordered_residuals(results.outcomes())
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


def default_kind(results: Fit) -> str:
    """Return the plot that the field expects, or else that suits the number of groups or parameters."""
    if kind := results.display().plot:
        return kind
    size = len(_groups_or_parameters(results))
    return "posterior" if size == len(results.parameters) == 1 else "forest" if size <= 40 else "caterpillar"


def plot(results: Fit, kind: str, ax: "Axes | None", options: dict[str, Any]) -> "Axes":
    """Return the answer of `Results.plot`. No figure is opened for a plot that is refused."""
    check_choice("kind", kind, _KINDS)
    given = {name: value for name, value in options.items() if value is not None}
    if unused := given.keys() - (_KINDS[kind].__kwdefaults__ or {}).keys():
        raise ValueError(f"A {kind} plot has no use for {min(unused)}.")
    draw, rows = _KINDS[kind](results, **given)
    ax = plots.new_axes(rows) if ax is None else ax
    draw(ax)
    return ax
