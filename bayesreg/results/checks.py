"""Posterior predictive checks. Replicates draw each unit's parameter afresh, to test the population too."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.data.groups import listed
from bayesreg.distributions.counts import Count
from bayesreg.distributions.families import Family
from bayesreg.errors import ImproperError
from bayesreg.inference.diagnostics import SEED
from bayesreg.report import text
from bayesreg.report.summary import Section, Summary
from bayesreg.results.protocol import Fit, Outcomes
from bayesreg.results.table import Series
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_AT_ONCE = 2**17
_BINS = 10
_OUTLIERS_SHOWN = 10
_ROWS_TESTED = 25_000  # of more rows within groups, the tests take a sample; outliers are sought in all
#: What each test looks for, and what it means to fail.
_TESTS = {
    "dispersion": ("overdispersion", "vary more than the model allows"),
    "lack of fit": ("lack of fit", "are too high at some expected values and too low at others"),
    "skewness": ("skewness", "have a longer tail on one side than the model allows"),
    "zeros": ("excess zeros", "have more zeros than the model allows"),
}
_WITHIN = " within groups"


@dataclass(frozen=True, repr=False)
class Check:
    """A fit's posterior predictive checks.

    Attributes
    ----------
    tests : DataFrame
        Each statistic's median for the ``observed`` and the ``replicated`` data, and the ``p_value`` that
        a replicate's is as large. ``dispersion`` is the mean squared Pearson residual, ``lack of fit``
        the same after summing within tenths of the expected values, relative to the dispersion,
        ``skewness`` the size of the residuals' skew, and ``zeros`` their number.
        Those of the rows end in ``within groups``. A test that cannot tell
        anything of these data is left out.
    units : DataFrame
        Each group's (or row's) ``observed`` and ``expected`` outcome, and its predictive ``sd``; the
        two-sided ``p_value`` of that outcome given all the other units; and whether it is an ``outlier``.
    rows : DataFrame
        The same for the rows within groups; empty where there are none, or they were not kept.
    alpha : float
        Of data that the model did generate, at most about this share fails a test, and at most about
        this share has an outlier.
    tested, findings : list of str
        What was tested and what was found, in words.
    """

    tests: pd.DataFrame
    units: pd.DataFrame
    rows: pd.DataFrame
    alpha: float
    tested: list[str]
    findings: list[str]

    @property
    def failed(self) -> list[str]:
        """The names of the tests that the model fails."""
        return list(self.tests.index[self.tests["p_value"] < self.alpha / len(self.tests)])

    @property
    def outliers(self) -> pd.DataFrame:
        """The outliers among ``units``, the most surprising first."""
        return _outliers(self.units)

    @property
    def outlying_rows(self) -> pd.DataFrame:
        """The outliers among ``rows``, the most surprising first."""
        return _outliers(self.rows)

    @property
    def passed(self) -> bool:
        """Whether no test failed, and no unit or row is an outlier."""
        return not self.findings

    def summary(self) -> Summary:
        """Return the checks for print, with ``as_text()``, ``as_html()`` and ``as_latex()``."""
        tables = [_section(self.tests, "test")]
        for title, outliers in (("outlier", self.outliers), ("outlying row", self.outlying_rows)):
            if len(outliers):
                tables.append(_section(outliers.head(_OUTLIERS_SHOWN), title))
        sought = dict.fromkeys(_TESTS[name.removesuffix(_WITHIN)][0] for name in self.tests.index)
        findings = self.findings or [f"No sign of {', '.join(sought)} or outliers."]
        return Summary("Posterior predictive checks", tables, {"Tested": self.tested, "Findings": findings})

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def _outliers(units: pd.DataFrame) -> pd.DataFrame:
    return units[units["outlier"].to_numpy()].drop(columns="outlier").sort_values("p_value")


def _section(frame: pd.DataFrame, title: str) -> Section:
    rows = [[text.label(name), *map(text.number, values)] for name, *values in frame.itertuples()]
    return Section(rows, [title, *frame.columns])


def _draws(outcomes: Outcomes, cells: int, fewest: int, most: int) -> int:
    """The more data there are, the less the shared parameters vary, and the fewer draws are needed."""
    return int(np.clip(cells // max(len(outcomes.observed), outcomes.rows // 2), fewest, most))


@dataclass(frozen=True)
class Expectations:
    """Each unit's predictive ``mean`` and ``sd``, and whether all are counts, or even ``binary``."""

    mean: Floats
    sd: Floats
    counts: bool
    binary: bool

    @staticmethod
    def of(outcomes: Outcomes, rng: np.random.Generator) -> Expectations:
        """Average the outcomes' moments over the posterior."""
        points = outcomes.draw(_draws(outcomes, 2_000_000, 20, 4_000), rng)

        def moments(units: Ints) -> Floats:
            family = outcomes.given(points, units)
            mean, variance = np.broadcast_arrays(*family.moments())
            most = np.broadcast_to(family.most if isinstance(family, Count) else np.nan, mean.shape)
            return np.stack([mean.mean(1), np.sqrt(variance.mean(1) + mean.var(1)), most[:, 0]])

        mean, sd, most = np.hstack(in_threads(moments, outcomes.blocks(_CELLS_AT_ONCE // len(points))))
        return Expectations(mean, sd, not np.isnan(most[0]), bool(most.max() <= 1))

    def bins(self, count: int) -> Ints:
        """Cut the units, by mean and then sd, into at most ``count`` bins. Like units share a bin."""
        order = np.lexsort([self.sd, self.mean])
        new = np.r_[True, (np.diff(self.mean[order]) != 0) | (self.sd[order][1:] != self.sd[order][:-1])]
        first_alike = np.maximum.accumulate(np.where(new, np.arange(len(order)), 0))
        bins = np.empty_like(order)
        bins[order] = first_alike * count // len(order)
        return bins


def _tests(outcomes: Outcomes, expected: Expectations, rng: np.random.Generator, stride: int) -> pd.DataFrame:
    """Compare each statistic of the data with that of a replicate, at each draw of the shared parameters."""
    observed, bins = floats(outcomes.observed), expected.bins(_BINS)
    points = outcomes.draw(_draws(outcomes, 2_000_000, 200, 4_000), rng)

    def sums(job: tuple[Ints, np.random.Generator]) -> Floats:
        """Return data-and-replicate by bins by draws sums of residuals, squares, zeros and units."""
        units, rng = job
        mean, variance = (family := outcomes.given(points, units)).moments()
        again = outcomes.jointly(points, units, rng) if outcomes.jointly else family.sample(rng)
        both = np.stack(np.broadcast_arrays(observed[units, None], again))
        varies = np.broadcast_to((variance > 0) & np.isfinite(variance), both.shape)
        residuals = np.where(varies, (both - mean) / np.sqrt(variance), 0.0)
        # A single trial's Pearson residual is very skewed, so those are summed before they are scaled.
        weight = np.sqrt(variance) * varies if expected.binary else varies * 1.0
        member = (bins[units] == np.arange(_BINS)[:, None]) * 1.0
        zeros_or_cubes = (both == 0) * 1.0 if expected.counts else residuals * residuals * residuals
        terms = residuals * weight, weight**2, residuals**2, varies * 1.0, zeros_or_cubes
        return np.stack([member @ term for term in terms])

    parts = outcomes.blocks(_CELLS_AT_ONCE // len(points))[::stride]
    jobs = list(zip(parts, rng.spawn(len(parts)), strict=True))
    total, spread, squares, count, zeros_or_cubes = sum(
        (np.sum(in_threads(sums, jobs[batch]), axis=0) for batch in blocks(len(jobs), 16)), np.zeros(1)
    )
    dispersion = squares.sum(1) / np.maximum(count.sum(1), 1)
    binned = (total**2 / np.where(spread > 0, spread, 1)).sum(1) / np.maximum((spread > 0).sum(1), 1)
    if expected.binary:  # such outcomes cannot be overdispersed, and their zeros are fitted
        statistics = {"lack of fit": binned}
    else:
        statistics = {"dispersion": dispersion}
        if len(observed) >= 2 * _BINS and bins.any():  # or the bins would say no more than the units
            statistics["lack of fit"] = binned / np.where(dispersion > 0, dispersion, 1)
        if expected.counts and zeros_or_cubes.any():
            statistics["zeros"] = zeros_or_cubes.sum(1)
        if not expected.counts and len(observed) >= 2 * _BINS:
            cubed = np.abs(zeros_or_cubes.sum(1)) / np.maximum(count.sum(1), 1)
            statistics["skewness"] = cubed / np.where(dispersion > 0, dispersion, 1) ** 1.5
    rows = [
        [
            *np.median([data, again], axis=1),
            (1 + np.count_nonzero(again >= data * (1 - 1e-12))) / (1 + len(points)),
        ]
        for data, again in statistics.values()
    ]
    return pd.DataFrame(rows, index=list(statistics), columns=["observed", "replicated", "p_value"])


def _log_tails(family: Family, observed: Floats) -> Floats:
    """Return the log of P(Y <= observed) and of P(Y >= observed)."""
    return np.log([family.cdf(observed), family.sf(observed - family.discrete)])


def _surprises(
    results: Fit, outcomes: Outcomes, held_out: Callable[[], Series | None], rng: np.random.Generator
) -> Floats:
    """Return each unit's two-sided tail probability, under the posterior that the other units give."""
    observed = floats(outcomes.observed)
    points = outcomes.draw(_draws(outcomes, 100_000, 8, 2_000), rng)

    def reweighted(units: Ints) -> Floats:
        """Weight each draw by one over the unit's probability, which takes the unit out."""
        family = outcomes.given(points, units)
        log_weights = -np.maximum(family.log_pdf(observed[units, None]), -1e300)
        if math.isnan(results.diagnostics.error):  # an approximation's tails cannot bear reweighting
            log_weights = np.zeros_like(log_weights)
        # The few largest weights are capped, or one stray draw could make any unit look outlying.
        capped = np.minimum(log_weights, np.quantile(log_weights, 0.99, axis=1, keepdims=True))
        total = special.logsumexp(capped, axis=1)
        tails = special.logsumexp(_log_tails(family, observed[units, None]) + capped, axis=2) - total
        return np.stack([tails.min(axis=0), special.logsumexp(log_weights, axis=1) - total])

    log_tail, lost = np.hstack(in_threads(reweighted, outcomes.blocks(_CELLS_AT_ONCE // len(points))))
    # A gross outlier moves the posterior too far for weights to move it back. But a tail over its own
    # density is tame, so its posterior mean times the exact held-out probability is still accurate.
    (units,) = np.nonzero((lost > 0.05) & (log_tail < np.log(0.1)))
    with contextlib.suppress(ImproperError):
        exact = held_out() if len(units) and outcomes.grouped is None else None
        if exact is not None and len(units := units[np.isfinite(floats(exact)[units])]):
            ratios = _log_tails(outcomes.given(points, units), observed[units, None])
            ratios = np.nan_to_num(ratios - outcomes.log_likelihood(points, units), nan=-np.inf)
            means = special.logsumexp(ratios, axis=2).min(axis=0) - np.log(len(points))
            log_tail[units] = means + floats(exact)[units]
    return floats(np.minimum(2 * np.exp(np.nan_to_num(log_tail)), 1))


def _examine(
    results: Fit, outcomes: Outcomes, held_out: Callable[[], Series | None], alpha: float, stride: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tests of some outcomes, and their table with the outliers at this level flagged."""
    rng = np.random.default_rng(SEED)
    expected, p_values = Expectations.of(outcomes, rng), _surprises(results, outcomes, held_out, rng)
    # Benjamini and Hochberg's rule: where no unit is an outlier, any is flagged with probability alpha.
    ordered = np.sort(p_values)
    cutoff = ordered[ordered <= alpha * np.arange(1, len(ordered) + 1) / len(ordered)].max(initial=-1)
    columns = {"observed": floats(outcomes.observed), "expected": expected.mean, "sd": expected.sd}
    table = pd.DataFrame(columns, outcomes.observed.index).assign(
        p_value=p_values, outlier=p_values <= cutoff
    )
    return _tests(outcomes, expected, rng, stride), table


def _in_words(
    outcomes: Outcomes, subject: str, tests: pd.DataFrame, table: pd.DataFrame, level: float
) -> tuple[str, list[str]]:
    """Return what was tested of these outcomes, and what was found, each with the family's remedy."""
    found = {
        name: f"{_TESTS[name][0].capitalize()}: the {subject} {_TESTS[name][1]}."
        for name in tests.index[tests["p_value"] < level]
    }
    if len(outliers := _outliers(table)):
        found["outliers"] = (
            f"Outlying {subject}: {len(outliers):,} of {len(table):,}, namely {listed(outliers.index)}. "
            "Look for an error in their data, or for what sets them apart."
        )
    sought = ", ".join(_TESTS[name][0] for name in tests.index)
    findings = [f"{words} {outcomes.remedies.get(name, '')}".rstrip() for name, words in found.items()]
    return f"The {subject} ({len(outcomes.units):,}), for {sought} and outliers.", findings


def check(results: Fit, alpha: float) -> Check:
    """Return the answer of `Results.check`."""
    within, levels, untested = results.rows_within(), {}, []
    try:
        levels[""] = results.outcomes()
    except ImproperError:
        if not isinstance(within, Outcomes):
            raise
        untested.append("The groups were not tested: their prior is improper, and so predicts nothing.")
    if isinstance(within, Outcomes):
        levels[_WITHIN] = within
    elif within:
        untested.append(f"The rows{_WITHIN} were not tested: {within}.")
    tests, tables, tested, findings = {}, {}, [], []
    for level, outcomes in levels.items():
        held_out = results.held_out if level != _WITHIN else lambda: None
        stride = max(len(outcomes.observed) // _ROWS_TESTED, 1) if level == _WITHIN else 1
        tests[level], tables[level] = _examine(results, outcomes, held_out, alpha / len(levels), stride)
        if stride > 1:
            untested.append(f"The tests took one in {stride:,} of the rows; outliers were sought among all.")
    every = pd.concat([frame.add_suffix(level, axis=0) for level, frame in tests.items()])
    for level, outcomes in levels.items():
        subject = _plural(outcomes.unit) + level
        sought, found = _in_words(outcomes, subject, tests[level], tables[level], alpha / len(every))
        tested.append(sought)
        findings += found
    none = next(iter(tables.values())).head(0)
    return Check(every, tables.get("", none), tables.get(_WITHIN, none), alpha, tested + untested, findings)


def _plural(noun: str) -> str:
    return f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"


def ordered_residuals(outcomes: Outcomes) -> tuple[Floats, Floats]:
    """Return the data's ordered residuals, and the 2.5%, 50% and 97.5% points of replicates' at each place.

    Binary outcomes are first summed in bins of like expectation.
    """
    rng, size = np.random.default_rng(SEED), len(outcomes.observed)
    expected = Expectations.of(outcomes, rng)
    (units,) = np.nonzero((expected.sd > 0) & np.isfinite(expected.sd))
    bins = expected.bins(min(max(size // 20, 3), 40)) if expected.binary else np.arange(size)
    bins = np.unique(bins[units], return_inverse=True)[1]
    sd = np.sqrt(np.bincount(bins, expected.sd[units] ** 2))
    # Of very many residuals, the plot keeps more of the extreme ones than of the middle.
    places = special.ndtr(np.linspace(-5, 5, 600)) * len(sd) if len(sd) > 200 else np.arange(len(sd))
    places = np.unique(places.astype(np.intp))

    def ordered(values: Floats) -> Floats:
        return np.sort(np.bincount(bins, values - expected.mean[units]) / sd)[places]

    points = outcomes.draw(_draws(outcomes, 2_000_000, 40, 1_000), rng)
    replicates = [
        ordered(values)
        for block in blocks(len(points), _CELLS_AT_ONCE // size)
        for values in outcomes.replicate(points[block], units, rng).T
    ]
    return ordered(floats(outcomes.observed)[units]), np.quantile(replicates, [0.025, 0.5, 0.975], axis=0)
