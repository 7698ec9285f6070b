"""Contrasts, transforms, ranks and discoveries, on tables whose posteriors are known."""

import itertools
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import bayesreg as br
from bayesreg.distributions.counts import Poisson
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.families import Beta, Gamma, Normal
from bayesreg.distributions.mixture import Mixture
from bayesreg.inference.joints import Independent
from bayesreg.inference.rules import Rule
from tests.support.fits import fit


def _at_every_point(family, points):
    spread = (np.repeat(values[:, None], len(points), axis=1) for values in family.parameters)
    return type(family)(*spread).__getitem__


def table(kind, *parameters):
    family = kind(*(np.asarray(values, dtype=float) for values in parameters))
    size = len(family.parameters[0])
    joint = Independent(Rule.at(np.zeros(1)), partial(_at_every_point, family), size)
    return br.Table(Mixture.exact(family), joint, pd.RangeIndex(size))


def row(of):
    return of.summary_frame().iloc[0].to_numpy()[:5]


def described(distribution):
    return [distribution.mean(), distribution.std(), *distribution.ppf([0.025, 0.5, 0.975])]


shapes = st.floats(-0.7, 9).map(np.exp)


@given(shapes, shapes, shapes, shapes)
def test_a_ratio_of_gammas_is_beta_prime(a, b, c, d):
    ratio, truth = table(Gamma, [a, c], [b, d]).contrast(0, 1, "ratio"), stats.betaprime(a, c, scale=d / b)
    expected = described(truth)
    expected[1] = expected[1] if c > 2 else np.inf
    assert row(ratio) == pytest.approx(expected, rel=1e-6)
    x = truth.isf(1e-9)
    assert [ratio.sf(x).iloc[0], ratio.pdf(x).iloc[0]] == pytest.approx([1e-9, truth.pdf(x)], rel=1e-4, abs=0)


def test_a_difference_of_exponentials_is_laplace():
    difference, truth = table(Gamma, [1, 1], [2, 2]).contrast(0, 1), stats.laplace(scale=0.5)
    assert row(difference) == pytest.approx(described(truth), abs=1e-8)
    assert difference.pdf([-1, 0.2]).iloc[0].tolist() == pytest.approx(truth.pdf([-1, 0.2]))
    assert difference.sf(9).iloc[0] == pytest.approx(truth.sf(9), rel=1e-6, abs=0)
    assert difference.conf_int(kind="hpd").iloc[0].tolist() == pytest.approx(truth.interval(0.95), abs=1e-6)
    assert difference.quantile([0, 1]).iloc[0].tolist() == [-np.inf, np.inf]
    assert difference.mcse.iloc[0] == 0


@given(shapes, shapes, shapes, shapes, st.sampled_from(["difference", "ratio"]))
def test_contrasts_of_betas_match_adaptive_quadrature(a, b, c, d, kind):
    contrast = table(Beta, [a, c], [b, d]).contrast(0, 1, kind)
    for level in (0.025, 0.6):
        x = contrast.quantile(level).iloc[0]

        def below(u, x=x):
            second = special.betaincinv(c, d, u)
            return special.betainc(a, b, np.clip(second + x if kind == "difference" else second * x, 0, 1))

        ends = np.geomspace(1e-9, 0.1, 9)
        steps = stats.beta.ppf(special.ndtr(np.linspace(-7, 7, 29)), a, b)
        breaks = stats.beta.cdf(steps - x if kind == "difference" else steps / x, c, d)
        assert integrate.quad(below, 0, 1, points=np.r_[breaks, ends, 1 - ends], limit=200, full_output=1)[
            0
        ] == pytest.approx(level, abs=3e-6)


def test_betas_too_sharp_for_scipy():
    levels, near = np.array([1e-6, 0.025, 0.5, 0.9]), table(Beta, [2e9], [3e10])
    x = near.quantile(levels).iloc[0].to_numpy()
    assert special.betainc(2e9, 3e10, x) == pytest.approx(levels, rel=1e-6)
    assert near.cdf(x).iloc[0].to_numpy() == pytest.approx(levels, rel=1e-6)
    far = table(Beta, [1e18], [3e18])
    assert far.sf(0.25 + far.bse.item()).item() == pytest.approx(stats.norm.sf(1), abs=1e-6)
    assert far.quantile([0, 1]).iloc[0].tolist() == [0, 1]


def test_moments_of_a_ratio_of_betas():
    first, second = stats.beta(3, 9), stats.beta(4, 7)
    mean, square = (first.moment(k) * second.expect(lambda y, k=k: y**-k) for k in (1, 2))
    ratio = table(Beta, [3, 4], [9, 7]).contrast(0, 1, "ratio")
    assert row(ratio)[:2] == pytest.approx([mean, np.sqrt(square - mean**2)])
    assert row(table(Beta, [3, 1], [9, 7]).contrast(0, 1, "ratio"))[:2].tolist() == [np.inf, np.inf]


def test_contrasts_of_normals():
    normals = table(Normal, [1, 0], [3, 4])
    assert row(normals.contrast(0, 1)) == pytest.approx(described(stats.norm(1, 5)))
    cauchy = table(Normal, [0, 0], [1, 1]).contrast(0, 1, "ratio")
    assert np.isnan(cauchy.params.iloc[0])
    assert cauchy.quantile([0.25, 0.75]).iloc[0].tolist() == pytest.approx([-1, 1], abs=0.03)


def test_a_simulated_ratio_owns_up_to_missing_moments():
    for shape, exists in ((0.5, [False, False]), (1.5, [True, False]), (6, [True, True])):
        ratio = table(Gamma, [3, shape], [1, 1]).transform(np.positive).contrast(0, 1, "ratio")
        assert np.isfinite(row(ratio)[:2]).tolist() == exists
        assert row(ratio)[3] == pytest.approx(stats.betaprime(3, shape).median(), rel=0.03)


def test_contrasts_refuse_what_is_not_defined():
    counts = table(Poisson, [1, 2])
    with pytest.raises(ValueError, match="exactly 0"):
        counts.contrast(0, 1, "ratio")
    with pytest.raises(ValueError, match="no row 'x'"):
        counts.contrast("x", 1)
    with pytest.raises(ValueError, match="two different rows"):
        counts.contrast(1, 1)
    with pytest.raises(ValueError, match="Did you mean 'ratio'"):
        counts.contrast(0, 1, "ration")


@pytest.mark.parametrize("sd", [1e-4, 0.3, 2, 5])
@pytest.mark.parametrize("sign", [1, -1])
def test_exp_of_a_normal_is_lognormal(sd, sign):
    found = table(Normal, [0.5], [sd]).transform(lambda x: np.exp(sign * x))
    truth = stats.lognorm(sd, scale=np.exp(sign * 0.5))
    assert row(found) == pytest.approx(described(truth), rel=1e-6)
    x = truth.isf([0.9, 0.3, 1e-30])
    assert found.sf(x).iloc[0].tolist() == pytest.approx([0.9, 0.3, 1e-30], rel=1e-6, abs=0)
    assert found.pdf(x[:2]).iloc[0].tolist() == pytest.approx(truth.pdf(x[:2]), rel=1e-5)
    assert found.cdf([-1, np.inf]).iloc[0].tolist() == [0, 1]
    assert found.pdf(-1).iloc[0] == 0


@pytest.mark.parametrize("shape", [0.5, 1, 1.5, 2, 3, 40])
def test_the_inverse_of_a_gamma_has_only_some_moments(shape):
    expected = described(stats.invgamma(shape, scale=2))
    expected[1] = expected[1] if shape > 2 else np.inf
    assert row(table(Gamma, [shape], [2]).transform(np.reciprocal)) == pytest.approx(expected, rel=1e-4)


def test_the_shortest_interval_is_found_on_the_new_scale():
    found = table(Normal, [0], [0.5]).transform(np.exp).conf_int(kind="hpd").iloc[0].to_numpy()
    truth = stats.lognorm(0.5)
    assert np.diff(truth.cdf(found))[0] == pytest.approx(0.95)
    assert truth.pdf(found[0]) == pytest.approx(truth.pdf(found[1]), rel=1e-4)


def test_transforms_of_counts_and_of_draws():
    roots, k = table(Poisson, [2.5]).transform(lambda k: -np.sqrt(k)), np.arange(60)
    mean = -np.sqrt(k) @ stats.poisson.pmf(k, 2.5)
    assert row(roots) == pytest.approx([mean, np.sqrt(2.5 - mean**2), -np.sqrt(6), -np.sqrt(2), 0])
    assert roots.cdf(-2).iloc[0] == pytest.approx(stats.poisson.sf(3, 2.5))
    assert roots.pmf([-2, -1.9, 0]).iloc[0].tolist() == pytest.approx(stats.poisson.pmf([4, 0.5, 0], 2.5))
    values = np.random.default_rng(0).normal(0, 0.5, (4_000, 1))
    found = br.Table(Draws(values), Draws(values), pd.Index(["x"])).transform(np.exp)
    assert row(found)[:2] == pytest.approx([np.exp(values).mean(), np.exp(values).std()], abs=1e-3)


def test_each_row_has_its_own_direction():
    squares = table(Normal, [-9, 9], [1, 1]).transform(np.square)
    assert squares.summary_frame().to_numpy() == pytest.approx(np.tile(described(stats.ncx2(1, 81)), (2, 1)))
    assert squares.cdf(70).tolist() == pytest.approx([stats.ncx2.cdf(70, 1, 81)] * 2)
    assert pickle.loads(pickle.dumps(squares)).sample(5, 1).equals(squares.sample(5, 1))


@pytest.mark.parametrize(
    ("function", "message"), [(np.square, "not monotone"), (np.log, "not defined"), (np.sum, "each element")]
)
def test_other_functions_are_refused(function, message):
    with pytest.raises(ValueError, match=message):
        table(Normal, [1], [1]).transform(function)


def test_ranks_of_two_normals_in_closed_form():
    found, gap = table(Normal, [1, 0], [0.01, 2]).ranks(), stats.norm(1, np.hypot(0.01, 2))
    assert found["prob_top"].tolist() == pytest.approx([gap.sf(0), gap.cdf(0)], abs=1e-7)
    assert found["mean"].tolist() == pytest.approx([2 - gap.sf(0), 1 + gap.sf(0)], abs=1e-7)
    loss = gap.expect(np.negative, ub=0)
    assert found["expected_loss"].tolist() == pytest.approx([loss, 1 + loss], abs=1e-6)


@pytest.mark.parametrize("size", [5, 40])
def test_ranks_match_plain_simulation(size):
    rng = np.random.default_rng(size)
    a, b = rng.uniform(0.5, 30, (2, size))
    draws = rng.beta(a, b, (40_000, size))
    places = stats.rankdata(-draws, axis=1)
    found = table(Beta, a, b).ranks(alpha=0.2, top=3)
    assert found["mean"].to_numpy() == pytest.approx(places.mean(axis=0), abs=size / 200)
    assert found["prob_top"].to_numpy() == pytest.approx((places <= 3).mean(axis=0), abs=0.012)
    assert found["expected_loss"].to_numpy() == pytest.approx(
        draws.max(axis=1).mean() - a / (a + b), abs=0.005
    )
    bounds = np.quantile(places, [0.1, 0.5, 0.9], axis=0).T
    assert found[["lower", "median", "upper"]].to_numpy() == pytest.approx(bounds, abs=1)


def test_ties_are_fair():
    for alike in (table(Poisson, [0.1] * 4), table(Normal, [1] * 4, [0] * 4)):
        found = alike.ranks()
        assert found["prob_top"].tolist() == pytest.approx([0.25] * 4, abs=0.01)
        assert found["mean"].tolist() == pytest.approx([2.5] * 4, abs=0.02)


def test_ranks_of_many_rows_take_bounded_memory():
    many = table(Normal, np.linspace(0, 5, 10_000), np.ones(10_000))
    tracemalloc.start()
    found = many.ranks(top=1_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 120e6
    assert [found["prob_top"].sum(), found["mean"].mean()] == pytest.approx([1_000, 5_000.5])


@given(st.lists(st.integers(-8, 8), min_size=1, max_size=7), st.sampled_from(["above", "below", "either"]))
def test_discoveries_are_the_largest_set_within_the_rate(scores, side):
    z = np.array(scores) / 3
    false = stats.norm.cdf({"above": -z, "below": z, "either": -np.abs(z)}[side])
    flags = table(Normal, z + 2, np.ones(len(z))).discoveries(2, side, fdr=0.1)
    sets = np.array(list(itertools.product([0, 1], repeat=len(z))))
    assert flags.sum() == sets[sets @ (false - 0.1) <= 0].sum(axis=1).max()
    assert (false[flags] - 0.1).sum() <= 0


def test_mass_on_the_threshold_counts_against_a_flag():
    at_zero = table(Normal, [0, 3, -3], [0, 1, 1])
    assert at_zero.lfsr.tolist() == pytest.approx([1, stats.norm.sf(3), stats.norm.sf(3)])
    assert at_zero.discoveries(0, "below").tolist() == [False, False, True]
    assert at_zero.discoveries(pd.Series({2: -9, 1: 9, 0: 0})).tolist() == [False, False, True]


def test_a_transform_of_a_discrete_hyperposterior_sums_over_its_grid():
    a, b = np.array([1.0, 2.0, 4.0]), np.array([5.0, 12.0, 20.0])
    model = br.HierBetaBinomial("tumors", trials="rats", hyperprior=br.priors.Discrete(a=a, b=b))
    results = model.fit(br.datasets.rat_tumors()[30:36])
    mass, values = results.hyperposterior.to_numpy(), -np.log(a[:, None] / (a[:, None] + b))
    mean = np.sum(mass * values)
    found = results.transform(lambda x: -np.log(x))
    assert found.params["mean"] == pytest.approx(mean)
    assert found.bse["mean"] == pytest.approx(np.sqrt(np.sum(mass * (values - mean) ** 2)))
    assert found.pmf(values[0, 1])["mean"] == pytest.approx(mass[0, 1])


def test_counts_can_be_transformed_twice():
    percent = table(Poisson, [3.0]).transform(lambda k: k / 40).transform(lambda share: 100 * share)
    assert (percent.params.iloc[0], percent.bse.iloc[0]) == pytest.approx((7.5, 2.5 * 3**0.5))
    assert percent.pmf(5.0).iloc[0] == pytest.approx(stats.poisson.pmf(2, 3))


def test_a_misspelt_column_of_draws_gets_the_nearest_match():
    poll = br.DirichletMultinomial(["clinton", "trump"]).fit(br.datasets.poll())
    with pytest.raises(KeyError, match="Did you mean 'clinton'"):
        poll.prob(lambda draws: draws["clintn"] > 0.5)


def test_a_contrast_of_pooled_groups_is_a_point_mass():
    contrast = br.PoissonGamma("y").fit({"y": [1, 2]}).groups.contrast(0, 1)
    assert contrast.pdf([0, 1]).to_numpy().tolist() == [[np.inf, 0.0]]


def test_groups_without_data_are_not_ranked():
    arms = pd.DataFrame({"arm": pd.Categorical(["a", "b"], list("abc")), "y": [100, 130], "n": 2000})
    model = br.HierBetaBinomial("y", trials="n", group="arm", pooling="none", prior=br.priors.Beta(a=1, b=1))
    results, a, b = model.fit(arms), stats.beta(101, 1901), stats.beta(131, 1871)
    best = b.expect(a.cdf, lb=0.02, ub=0.12)
    assert results.ranks()["prob_top"].to_dict() == pytest.approx({"a": 1 - best, "b": best}, abs=1e-5)
    least = results.groups.transform(np.negative).ranks()["prob_top"]
    assert least.to_dict() == pytest.approx({"a": best, "b": 1 - best}, abs=0.003)


@pytest.mark.parametrize("name", ["proportions", "shares", "logit grid", "estimates"])
def test_unlike_parameters_are_ranked_only_when_chosen(name):
    results = fit(name)
    for unlike in (results, results.transform(np.negative)):
        with pytest.raises(ValueError, match=r"not alike.*groups"):
            unlike.ranks()
    assert results.select(*results.index[:2]).ranks()["prob_top"].sum() == pytest.approx(1)


def test_a_group_without_data_is_no_discovery():
    counts = {"events": [90, 0, 0], "trials": [90_000, 90_000, 0]}
    results = br.HierBetaBinomial("events", trials="trials", pooling="none").fit(counts)
    assert results.sf(1e-4)[2] > 0.99  # by the prior alone
    assert results.discoveries(1e-4).tolist() == [True, False, False]


def test_rows_that_differ_in_their_last_digits_keep_their_order():
    values = np.random.default_rng(0).permutation(np.outer([-1e6, 1e6], 1 + np.arange(15) * 3e-16).ravel())
    results = br.PoissonGamma("y").fit({"y": [1]})
    table = results.derive(**{f"row{at}": lambda d, x=x: np.full(len(d), x) for at, x in enumerate(values)})
    assert table.ranks()["mean"].tolist() == stats.rankdata(-values).tolist()
