"""Effect sizes and their standard errors, from what the studies of a review report.

Each function takes Series, arrays or numbers, and returns a DataFrame with the columns ``effect`` and
``se``, on the index of the Series. Series are matched by label, and all else by position. A study with a
gap gets NaN. ``attrs`` names the measure, for the axes of plots. The values are those of ``escalc`` in
the R package metafor.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from bayesreg.data.frames import MEASURES
from bayesreg.data.groups import listed
from bayesreg.data.rows import Rows, is_blank
from bayesreg.errors import DataError, DataWarning, check_probability, public, warn
from bayesreg_kernels.arrays import Floats, floats

__all__ = [
    "fisher_z",
    "hedges_g",
    "log_odds_ratio",
    "log_rate_ratio",
    "log_ratio",
    "log_risk_ratio",
    "logit_proportion",
    "mean_difference",
    "risk_difference",
]

#: An estimate this share of its interval's width from the middle is worth a second look.
_LOPSIDED = 0.1


@public
def log_odds_ratio(
    events: ArrayLike, n: ArrayLike, control_events: ArrayLike, control_n: ArrayLike
) -> pd.DataFrame:
    """Return log(a d / (b c)), with variance 1/a + 1/b + 1/c + 1/d.

    Here a and c are the events of the two arms, and b and d the rest. A table with an empty cell gets 1/2
    added to all four. A trial in which nobody had the event, or everybody, has no odds ratio: its effect
    is 0 and its ``se`` infinite, so that it has no weight in a fit.

    Parameters
    ----------
    events, n : array_like
        The people with the event, and all the people, in the treated arm.
    control_events, control_n : array_like
        The same in the control arm.

    Examples
    --------
    >>> import bayesreg as br
    >>> br.effect_sizes.log_odds_ratio([4, 0, 0], [123, 22, 30], [11, 1, 0], [139, 21, 30]).round(3)
       effect     se
    0  -0.939  0.598
    1  -1.192  1.661
    2   0.000    inf
    """
    return _two_by_two("odds-ratio", events=events, n=n, control_events=control_events, control_n=control_n)


@public
def log_risk_ratio(
    events: ArrayLike, n: ArrayLike, control_events: ArrayLike, control_n: ArrayLike
) -> pd.DataFrame:
    """Return log(p / q) for the arms' risks p = a/n and q = c/m, with variance 1/a - 1/n + 1/c - 1/m.

    The arguments and the rule for an empty cell are those of `log_odds_ratio`. A trial in which nobody
    had the event has effect 0 and an infinite ``se``.

    Examples
    --------
    >>> import bayesreg as br
    >>> br.effect_sizes.log_risk_ratio(4, 123, 11, 139).round(3)
       effect     se
    0  -0.889  0.571
    """
    return _two_by_two("risk-ratio", events=events, n=n, control_events=control_events, control_n=control_n)


@public
def risk_difference(
    events: ArrayLike, n: ArrayLike, control_events: ArrayLike, control_n: ArrayLike
) -> pd.DataFrame:
    """Return p - q for the risks in arms of n and m people, with variance p (1 - p) / n + q (1 - q) / m.

    The arguments and the rule for an empty cell are those of `log_odds_ratio`. A trial without events
    keeps its weight, since it shows that the difference is small.

    Examples
    --------
    >>> import bayesreg as br
    >>> br.effect_sizes.risk_difference(4, 123, 11, 139).round(3)
       effect     se
    0  -0.047  0.028
    """
    return _two_by_two("diff", events=events, n=n, control_events=control_events, control_n=control_n)


@public
def log_rate_ratio(
    events: ArrayLike, time: ArrayLike, control_events: ArrayLike, control_time: ArrayLike
) -> pd.DataFrame:
    """Return the log ratio of two arms' events per unit of time, with variance 1/events + 1/control_events.

    Where one arm has no events, both get 1/2 more. A trial with none at all has effect 0 and an
    infinite ``se``.

    Parameters
    ----------
    events, time : array_like
        The events, and the person-time at risk, in the treated arm.
    control_events, control_time : array_like
        The same in the control arm.

    Examples
    --------
    >>> import bayesreg as br
    >>> br.effect_sizes.log_rate_ratio(9, 413, 19, 398).round(3)
       effect     se
    0  -0.784  0.405
    """
    rows = _Studies(events=events, time=time, control_events=control_events, control_time=control_time)
    a, c = (rows.counts(name, events=False) for name in ("events", "control_events"))
    log_times = np.log(_above(rows, "time", 0)) - np.log(_above(rows, "control_time", 0))
    half, none = 0.5 * (a * c == 0), a + c == 0
    effect, variance = np.log((a + half) / (c + half)) - log_times, 1 / (a + half) + 1 / (c + half)
    return rows.table("Log rate ratio", np.where(none, 0.0, effect), np.where(none, np.inf, variance))


@public
def mean_difference(
    mean: ArrayLike,
    sd: ArrayLike,
    n: ArrayLike,
    control_mean: ArrayLike,
    control_sd: ArrayLike,
    control_n: ArrayLike,
) -> pd.DataFrame:
    """Return mean - control_mean, with variance sd^2 / n + control_sd^2 / control_n.

    Parameters
    ----------
    mean, sd, n : array_like
        The treated arm's mean, the sd of its people (not the standard error), and their number.
    control_mean, control_sd, control_n : array_like
        The same in the control arm.

    Examples
    --------
    >>> import bayesreg as br
    >>> br.effect_sizes.mean_difference(55, 47, 155, 75, 64, 156).round(3)
       effect     se
    0   -20.0  6.365
    """
    rows = _Studies(
        mean=mean, sd=sd, n=n, control_mean=control_mean, control_sd=control_sd, control_n=control_n
    )
    difference, sds, sizes = _two_means(rows)
    return rows.table("Mean difference", difference, np.sum(sds**2 / sizes, axis=0))


@public
def hedges_g(
    mean: ArrayLike,
    sd: ArrayLike,
    n: ArrayLike,
    control_mean: ArrayLike,
    control_sd: ArrayLike,
    control_n: ArrayLike,
) -> pd.DataFrame:
    """Return the difference of means in pooled sds, less its small-sample bias.

    With d = n + control_n - 2, the ratio is multiplied by Gamma(d/2) / (sqrt(d/2) Gamma((d - 1)/2)). The
    variance of the product g is 1/n + 1/control_n + g^2 / (2 (n + control_n)). The arguments are those
    of `mean_difference`.

    Examples
    --------
    >>> import bayesreg as br
    >>> br.effect_sizes.hedges_g(55, 47, 155, 75, 64, 156).round(3)
       effect     se
    0  -0.355  0.114
    """
    # statsmodels approximates the correction and has another variance, so its values are not metafor's.
    rows = _Studies(
        mean=mean, sd=sd, n=n, control_mean=control_mean, control_sd=control_sd, control_n=control_n
    )
    difference, sds, sizes = _two_means(rows)
    df = sizes.sum(axis=0) - 2
    rows.refuse(df < 2, "n", "and 'control_n' must add up to 4 or more")
    pooled = np.sqrt(np.sum((sizes - 1) * sds**2, axis=0) / df)
    rows.refuse(pooled == 0, "sd", "and 'control_sd' show no spread to measure the difference by")
    g = difference / pooled * special.poch((df - 1) / 2, 0.5) / np.sqrt(df / 2)
    return rows.table("Hedges' g", g, np.sum(1 / sizes, axis=0) + g**2 / (2 * (df + 2)))


@public
def fisher_z(r: ArrayLike, n: ArrayLike) -> pd.DataFrame:
    """Return arctanh(r), with variance 1 / (n - 3). ``transform(np.tanh)`` turns a fit's tables back.

    Parameters
    ----------
    r, n : array_like
        The correlation, and the number of pairs behind it.

    Examples
    --------
    >>> import bayesreg as br
    >>> br.effect_sizes.fisher_z(0.3, 50).round(3)
       effect     se
    0    0.31  0.146
    """
    rows = _Studies(r=r, n=n)
    correlation = rows.numbers("r")
    rows.refuse(np.abs(correlation) >= 1, "r", "must lie strictly between -1 and 1")
    return rows.table("Fisher's z", np.arctanh(correlation), 1 / (_above(rows, "n", 3) - 3))


@public
def logit_proportion(events: ArrayLike, n: ArrayLike) -> pd.DataFrame:
    """Return log(a / b) for a events and b others, with variance 1/a + 1/b. If either is 0, both gain 1/2.

    Parameters
    ----------
    events, n : array_like
        The people with the event, and all the people.

    Examples
    --------
    >>> import bayesreg as br
    >>> br.effect_sizes.logit_proportion([7, 0], [31, 20]).round(3)
       effect     se
    0  -1.232  0.430
    1  -3.714  1.431
    """
    rows = _Studies(events=events, n=n)
    a, b = _with_halves(floats(_cells(rows, "events", "n")))
    return rows.table("Log odds", np.log(a / b), 1 / a + 1 / b)


@public
def log_ratio(estimate: ArrayLike, lower: ArrayLike, upper: ArrayLike, alpha: float = 0.05) -> pd.DataFrame:
    """Return the log of a published hazard, odds or risk ratio, with the ``se`` that its interval implies.

    That is log(upper / lower) / (2 z), where z is the normal quantile at 1 - alpha / 2. A `DataWarning`
    names the estimates that are far from the middle of their intervals on the log scale.

    Parameters
    ----------
    estimate, lower, upper : array_like
        The ratio and the ends of its confidence interval, as printed: not their logarithms.
    alpha : float
        The probability outside the intervals.

    Examples
    --------
    >>> import bayesreg as br
    >>> br.effect_sizes.log_ratio(0.8, 0.64, 1.0).round(3)
       effect     se
    0  -0.223  0.114
    """
    check_probability("alpha", alpha)

    rows = _Studies(estimate=estimate, lower=lower, upper=upper)
    remedy = "Give ratios, not their logarithms, and with more digits if one was rounded to 0."
    middle, low, high = (np.log(_above(rows, name, 0, remedy)) for name in ("estimate", "lower", "upper"))
    rows.refuse(low >= high, "lower", "must be less than 'upper'")
    rows.refuse((middle < low) | (middle > high), "estimate", "must lie between 'lower' and 'upper'")
    if (lopsided := np.abs(middle - (low + high) / 2) > _LOPSIDED * (high - low)).any():
        warn(
            f"In row(s) {listed(rows.index[lopsided])} the estimate is far from the middle of its "
            "interval on the log scale, so the standard error is rough. Check for a misprint.",
            DataWarning,
        )
    return rows.table("Log ratio", middle, ((high - low) / (2 * special.ndtri(alpha / 2))) ** 2)


class _Studies(Rows):
    """The studies that have no gap in any of the ``arguments``."""

    def __init__(self, **arguments: ArrayLike) -> None:
        self._all = _aligned(arguments)
        self._complete = ~np.any([is_blank(values) for _, values in self._all.items()], axis=0)
        super().__init__(self._all[self._complete], arguments)

    def table(self, measure: str, effect: Floats, variance: Floats) -> pd.DataFrame:
        """Return their effects and standard errors, with NaN for the other studies."""
        values = np.full((len(self._all), 2), np.nan)
        values[self._complete] = np.column_stack([effect, np.sqrt(variance)])
        table = pd.DataFrame(values, self._all.index, ["effect", "se"])
        table.attrs[MEASURES] = {"effect": measure}
        return table


def _two_by_two(statistic: str, **arms: ArrayLike) -> pd.DataFrame:
    from statsmodels.stats.meta_analysis import effectsize_2proportions

    rows = _Studies(**arms)
    cells = floats([*_cells(rows, "events", "n"), *_cells(rows, "control_events", "control_n")])
    # statsmodels' own zero_correction would also change the tables that have no empty cell.
    a, b, c, d = _with_halves(cells)
    effect, variance = effectsize_2proportions(a, a + b, c, c + d, statistic=statistic)
    nobody, everybody = cells[:2] + cells[2:] == 0
    undefined = {"odds-ratio": nobody | everybody, "risk-ratio": nobody, "diff": False}[statistic]
    measure = "Risk difference" if statistic == "diff" else f"Log {statistic.replace('-', ' ')}"
    return rows.table(measure, np.where(undefined, 0.0, effect), np.where(undefined, np.inf, variance))


def _cells(rows: Rows, events: str, size: str) -> tuple[Floats, Floats]:
    """Return the people with the event, and those without."""
    cases, people = rows.counts(events, events=False), rows.counts(size, events=False)
    rows.refuse(people == 0, size, "must be above 0")
    rows.refuse(cases > people, events, f"cannot exceed the people in {size!r}")
    return cases, people - cases


def _with_halves(cells: Floats) -> Floats:
    """Add 1/2 to every cell of the studies that have an empty one."""
    return floats(cells + 0.5 * (cells == 0).any(axis=0))


def _two_means(rows: Rows) -> tuple[Floats, Floats, Floats]:
    """Return the difference of means, and the arms-by-studies sds and sizes."""
    sizes = floats([rows.numbers(name) for name in ("n", "control_n")])
    for name, size in zip(("n", "control_n"), sizes, strict=True):
        rows.refuse(size < 1, name, "must be 1 or more")
    sds = floats([rows.nonnegative(name) for name in ("sd", "control_sd")])
    return rows.numbers("mean") - rows.numbers("control_mean"), sds, sizes


def _above(rows: Rows, name: str, bound: float, remedy: str = "") -> Floats:
    values = rows.numbers(name)
    rows.refuse(values <= bound, name, f"must be above {bound}", remedy)
    return values


def _aligned(arguments: dict[str, Any]) -> pd.DataFrame:
    """Return the arguments as the columns of one table."""
    for name, values in arguments.items():
        if isinstance(values, str) or np.ndim(values) > 1:
            raise TypeError(f"{name} must be a column of numbers, such as studies[{name!r}], or one number.")
    lengths = {name: len(values) for name, values in arguments.items() if np.ndim(values)}
    labelled = {name: values for name, values in arguments.items() if isinstance(values, pd.Series)}
    first = next(iter(labelled), "")
    index = labelled[first].index if labelled else pd.RangeIndex(max(lengths.values(), default=1))
    columns = dict(arguments)
    for name, values in labelled.items():
        if not values.index.equals(index):
            strays = values.index.to_flat_index().symmetric_difference(index.to_flat_index(), sort=False)
            repeats = index[index.duplicated()].append(values.index[values.index.duplicated()])
            if len(strays) or len(repeats):
                raise DataError(
                    f"The rows of {name!r} and {first!r} do not match one to one, at "
                    f"{listed(strays if len(strays) else repeats)}. Give them the same labels, or match "
                    "them by position with to_numpy()."
                )
            values = values.reindex(index)
        columns[name] = values.array
    if len(set(lengths.values())) > 1:
        raise DataError(f"Each argument needs one value for each study, but their lengths are {lengths}.")
    return pd.DataFrame(columns, index=index)
