"""Each kind of random term, against dense linear algebra for the normal family and sums for the others."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, special, stats

import bayesreg as br
from tests.support.glm_reference import (
    COEFFICIENT,
    FAMILIES,
    SPREAD,
    Grid,
    assert_left_out,
    assert_moments,
    assert_summary,
    log_prior,
    proper_model,
)
from tests.support.term_covariances import MAP, bym2_covariance, walk_covariance

SIGMA, ROWS = 0.9, 30
TIMES = np.array([0, 1, 2, 4, 5, 9.0])
_rng = np.random.default_rng(3)
DATA = pd.DataFrame(
    {
        "a": np.arange(ROWS) % 5,
        "b": np.arange(ROWS) // 10,
        "x": _rng.normal(0.4, 1, ROWS),
        "area": _rng.permutation(np.resize(list("ABDEFGH"), ROWS)),  # C and I have no rows
        "t": _rng.permutation(np.resize(TIMES, ROWS)),
    }
)
DATA["y"] = _rng.normal(np.sin(DATA["a"]) * (1 + DATA["x"] / 2) + DATA["t"] / 8 + DATA["b"] / 3, 0.6)
#: Seen, partly seen and unseen rows, two of which share their unseen labels; forecasts and interpolations.
NEW = pd.DataFrame(
    {
        "a": [0, 1, 7, 7, 8, 2],
        "b": [1, 5, 0, 5, 5, 2],
        "x": [0.5, -1, 2, 1, 0, -0.5],
        "area": list("ACIHFE"),
        "t": [4, 6.5, 8, 11, 14, -2],
    }
)
EVERY = pd.concat([DATA, NEW], ignore_index=True)


def indicators(*columns):
    """Return every row's membership of each level, by the levels' labels."""
    labels = EVERY[columns[0]] if len(columns) == 1 else pd.Series(zip(*map(EVERY.get, columns), strict=True))
    levels = list(MAP) if columns == ("area",) else sorted(set(labels))
    return pd.DataFrame(
        [[label == level for level in levels] for label in labels],
        columns=pd.Index(levels, tupleize_cols=False),
        dtype=float,
    )


def sloped(column):
    return indicators(column).mul(EVERY["x"], axis=0)


def independent(effects):
    return effects, lambda *taus: np.diag(
        np.repeat(np.square(taus), [one.shape[1] for one in effects.values()])
    )


def correlated(first, second, corr):
    return np.kron([[first**2, corr * first * second], [corr * first * second, second**2]], np.eye(7))


_SLOPES = {"a": indicators("a"), "x|a": sloped("a")}
_walk = walk_covariance(TIMES, indicators("t").columns.to_numpy(float))
#: For each way of writing terms: the parameters, each effect's design, and the effects' prior covariance.
TERMS = {
    "(1 | a)": (["tau[a]"], *independent({"a": indicators("a")})),
    "(1 | a) + (1 | b)": (["tau[a]", "tau[b]"], *independent({"a": indicators("a"), "b": indicators("b")})),
    "(1 | a/b)": (["tau[a]", "tau[a:b]"], *independent({"a": indicators("a"), "a:b": indicators("a", "b")})),
    "(0 + x | a)": (["tau[x|a]"], *independent({"x|a": sloped("a")})),
    "(x || a)": (["tau[a]", "tau[x|a]"], *independent(_SLOPES)),
    "(x | a)": (["tau[a]", "tau[x|a]", "corr[Intercept,x|a]"], _SLOPES, correlated),
    "spatial(area)": (["tau[area]", "phi[area]"], {"area": indicators("area")}, bym2_covariance),
    "walk(t)": (["tau[t]"], {"t": indicators("t")}, lambda tau: tau**2 * _walk),
    "walk(t) + spatial(area)": (
        ["tau[t]", "tau[area]", "phi[area]"],
        {"t": indicators("t"), "area": indicators("area")},
        lambda step, tau, phi: linalg.block_diag(step**2 * _walk, bym2_covariance(tau, phi)),
    ),
}


def prior_rule(name, size):
    """Return Gauss's nodes and weights for a parameter's prior."""
    if name.startswith("tau"):
        nodes, weights = np.polynomial.hermite_e.hermegauss(size)
        return np.column_stack([0.5 * np.exp(0.5 * nodes), weights / weights.sum()])
    nodes, weights = np.polynomial.legendre.leggauss(8)
    return np.column_stack([nodes if name.startswith("corr") else (nodes + 1) / 2, weights / 2])


class Dense:
    """The posterior of the coefficients and all the effects, as a mixture of dense normals."""

    def __init__(self, terms):
        self.names, effects, covariance = TERMS[terms]
        fixed = pd.DataFrame({"Intercept": 1.0, "x": EVERY["x"]})
        self.blocks = {"": fixed} | effects
        self.design = np.hstack(list(self.blocks.values()))
        self.owner = np.repeat(list(self.blocks), [block.shape[1] for block in self.blocks.values()])
        size = {1: 60, 2: 30, 3: 14}[len(self.names)]
        nodes = np.array(list(itertools.product(*(prior_rule(name, size) for name in self.names))))
        self.hypers, z, prior_mean = nodes[..., 0], self.design[:ROWS], 0.2 * (self.owner == "")
        prior = np.zeros((len(nodes), len(self.owner), len(self.owner)))
        prior[:, :2, :2], prior[:, 2:, 2:] = 1.5**2 * np.eye(2), [covariance(*at) for at in self.hypers]
        self.total, self.gap = (
            z @ prior @ z.T + SIGMA**2 * np.eye(ROWS),
            DATA["y"].to_numpy() - z @ prior_mean,
        )
        self._log_weights = np.log(nodes[..., 1]).sum(axis=1)
        self.log_evidence = special.logsumexp(logs := self.log_joint(np.ones(ROWS, dtype=bool)))
        self.weights, gain = special.softmax(logs), prior @ z.T @ np.linalg.inv(self.total)
        means = prior_mean + gain @ self.gap
        self.mean = self.weights @ means
        self.covariance = np.tensordot(self.weights, prior - gain @ z @ prior, 1)
        self.covariance += np.cov(means.T, aweights=self.weights, ddof=0)

    def log_joint(self, kept):
        total, gap = self.total[:, kept][:, :, kept], self.gap[kept]
        squares = np.linalg.solve(total, gap) @ gap
        return self._log_weights - (squares + np.linalg.slogdet(2 * np.pi * total)[1]) / 2

    def left_out(self, rows):
        return self.log_evidence - special.logsumexp(self.log_joint(~np.asarray(rows)))

    def rows_left_out(self):
        precision = np.linalg.inv(self.total)
        own = np.einsum("nii->ni", precision)
        return -np.log(self.weights @ (1 / stats.norm.pdf(precision @ self.gap / own, 0, own**-0.5)))

    def moments(self, loadings):
        return loadings @ self.mean, np.sqrt(np.diag(loadings @ self.covariance @ loadings.T))

    def parameters(self):
        mean = self.weights @ self.hypers
        hypers = mean, np.sqrt(self.weights @ (self.hypers - mean) ** 2)
        return np.hstack([self.moments(np.eye(len(self.mean))[:2]), hypers])


dense = functools.cache(Dense)
each_term = pytest.mark.parametrize("terms", TERMS)
#: Five Monte Carlo errors of a mean. Effects come from draws by every route.
SAMPLED = 5 / np.sqrt(4_000)


def model(terms, **options):
    options |= {"neighbors": options.get("neighbors", MAP)} if "spatial" in terms else {}
    return br.BayesGLM(f"y ~ x + {terms}", **{"prior": COEFFICIENT, "tau": SPREAD, "sigma": SIGMA} | options)


@functools.cache
def fit(terms, method="auto"):
    return model(terms).fit(DATA, method=method)


@each_term
@pytest.mark.parametrize("method", ["auto", "sample"])
def test_the_parameters_and_the_evidence(terms, method):
    results, expected = fit(terms, method), dense(terms)
    exact = np.isinf(results.effective_draws)
    assert exact == (method == "auto" and len(expected.names) <= 2)
    assert results.effective_draws >= 4_000
    assert list(results.index) == ["Intercept", "x", *expected.names]
    assert_moments(results, *expected.parameters(), 2e-4 if exact else SAMPLED)
    assert results.log_evidence == pytest.approx(expected.log_evidence, abs=1e-4 if exact else 0.05)


@each_term
def test_effects(terms):
    expected = dense(terms)
    for name, block in list(expected.blocks.items())[1:]:
        found = fit(terms).effects(name)
        fitted = block.columns if name == "area" else block.columns[block[:ROWS].any()]
        assert sorted(found.index) == list(fitted)
        at = np.flatnonzero(expected.owner == name)[[list(block).index(label) for label in found.index]]
        assert_moments(found, *expected.moments(np.eye(len(expected.mean))[at]), SAMPLED)


@each_term
def test_predictions_for_seen_unseen_and_partly_seen_rows(terms):
    results, expected = fit(terms), dense(terms)
    rows, found = expected.design[ROWS:], results.get_prediction(NEW)
    mean, sd = expected.moments(rows)
    assert_moments(found, mean, sd, SAMPLED)
    assert_moments(results.predictive(NEW), mean, np.hypot(sd, SIGMA), SAMPLED)
    for first, second in [(2, 3), (3, 4), (1, 2)]:
        assert_moments(
            found.contrast(first, second), *expected.moments(rows[[first]] - rows[[second]]), SAMPLED
        )
    shares = np.arange(1, 7) / 21
    assert_moments(found.average(shares), *expected.moments(shares[None] @ rows), SAMPLED)
    for kept in ([], list(expected.blocks)[-1:]):
        some = results.get_prediction(NEW, effects=kept or False)
        assert_moments(some, *expected.moments(rows * np.isin(expected.owner, ["", *kept])), SAMPLED)
    mean, sd = expected.moments(expected.design[:ROWS])
    assert (results.fittedvalues.to_numpy() - mean) / sd == pytest.approx(0, abs=SAMPLED)


@each_term
def test_leaving_out_a_row_keeps_the_effects_in(terms):
    assert_left_out(fit(terms), dense(terms).rows_left_out())


def test_leaving_out_a_group_keeps_the_other_terms_in():
    cells = indicators("a", "b")[:ROWS]
    expected = [dense("(1 | a/b)").left_out(rows == 1) for _, rows in cells.items() if rows.any()]
    assert_left_out(fit("(1 | a/b)"), expected, by="a:b")


@each_term
def test_the_summary_the_check_and_the_export(terms):
    results = fit(terms)
    text = results.summary().as_text()
    assert all(name in text for name in results.index)
    assert results.check().units["p_value"].between(0, 1).all()
    pytest.importorskip("xarray")
    posterior = results.to_datatree(draws=250)["posterior"]
    for name in results.index:
        assert float(posterior[name].mean()) == pytest.approx(
            results.params[name], abs=0.16 * results.bse[name]
        )


def test_unseen_rows_are_marked_and_one_term_has_groups():
    crossed, single = fit("(1 | a) + (1 | b)"), fit("(1 | a)")
    assert crossed.get_prediction(NEW).summary_frame()["new_group"].tolist() == [0, 1, 1, 1, 1, 0]
    assert single.groups.params.equals(single.effects("a").params)
    tau = dense("(1 | a)").parameters()[:, -1]
    assert_moments(single.new_group, 0, np.hypot(*tau), SAMPLED)
    for name in ("groups", "new_group"):
        with pytest.raises(ValueError, match="effects"):
            getattr(crossed, name)


def test_update_brings_new_levels():
    rows = DATA.sort_values("t")
    updated = model("walk(t)").fit(rows[:18]).update(rows[18:])
    assert_moments(updated, *dense("walk(t)").parameters(), 2e-4)


_PAIRS = [(area, other) for area, near in MAP.items() for other in near or [area]]


@pytest.mark.parametrize(
    "neighbors",
    [
        pd.DataFrame(_PAIRS),
        pd.DataFrame([pair for pair in _PAIRS if pair[0] >= pair[1]] * 2, columns=["from", "to"]),
        {area: [other for other in near if other > area] for area, near in reversed(MAP.items())},
    ],
    ids=["both orders", "one order, twice", "dict in one order"],
)
def test_a_map_may_be_written_in_any_way(neighbors):
    results = model("spatial(area)", neighbors=neighbors).fit(DATA)
    assert_moments(results, *dense("spatial(area)").parameters(), 2e-4)


@pytest.mark.parametrize(
    "clock",
    [
        lambda t: 2020 + t / 12,
        lambda t: pd.Timestamp("2024-03-01") + pd.to_timedelta(7 * t, "D"),
        lambda t: pd.Timestamp("2024-03-30 20:00", tz="Europe/Paris") + pd.to_timedelta(t, "h"),
    ],
    ids=["years", "dates", "hours"],
)
def test_a_walk_ignores_the_unit_of_time(clock):
    results, expected = model("walk(t)").fit(DATA.assign(t=clock(DATA["t"]))), dense("walk(t)")
    assert_moments(results, *expected.parameters(), 2e-4)
    assert_moments(
        results.get_prediction(NEW.assign(t=clock(NEW["t"]))),
        *expected.moments(expected.design[ROWS:]),
        SAMPLED,
    )


@settings(max_examples=15)
@given(st.lists(st.floats(1e-3, 30), min_size=3, max_size=3), st.permutations(range(ROWS)))
def test_known_sds_give_the_evidence_of_one_normal(taus, order):
    tau = dict(zip(["a", "x|b", "t"], taus, strict=True))
    results = model("(1 | a) + (0 + x | b) + walk(t)", tau=tau).fit(DATA.iloc[order])
    fixed = np.column_stack([np.ones(ROWS), DATA["x"]])
    a, b, t = (block.to_numpy()[:ROWS] for block in (indicators("a"), sloped("b"), indicators("t")))
    total = np.tensordot(
        np.square([1.5, SIGMA, *taus]), [fixed @ fixed.T, np.eye(ROWS), a @ a.T, b @ b.T, t @ _walk @ t.T], 1
    )
    assert results.log_evidence == pytest.approx(
        stats.multivariate_normal.logpdf(DATA["y"], 0.2 * fixed.sum(axis=1), total), abs=1e-6
    )


@pytest.mark.parametrize("terms", ["(1 | a) + (1 | b)", "(x | a)", "walk(t)"])
def test_default_priors_ignore_units(terms):
    default = br.BayesGLM(f"y ~ x + {terms}")
    first, second = default.fit(DATA), default.fit(DATA.assign(y=DATA["y"] * 1e6, x=DATA["x"] / 1e3))
    units = [1 if "corr" in name else 1e9 if "x" in name else 1e6 for name in first.index]
    assert (
        second.quantile(0.5) / units - first.quantile(0.5)
    ).to_numpy() / first.bse.to_numpy() == pytest.approx(0, abs=0.12)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_random_intercept_in_each_family(name):
    """Each group's intercept is integrated on an even grid of its own."""
    family, rng, g = FAMILIES[name], np.random.default_rng(5), np.arange(12) // 3
    data = pd.DataFrame({"g": g, "n": 6, "y": family.simulate(rng, np.array([-0.8, 0, 0.2, 0.7])[g], 6)})
    level = np.linspace(-7, 7, 561)
    with np.errstate(divide="ignore"):
        rows = family.log_likelihood(data["y"].to_numpy(), family.mean(level[:, None]), 6, 0.5)
    likelihoods = np.exp(rows.reshape(-1, 4, 3).sum(axis=2)) * (level[1] - level[0])

    def population(a, log_tau):
        return np.exp(-(((level - a) / np.exp(log_tau)) ** 2) / 2 - log_tau) / np.sqrt(2 * np.pi)

    def log_joint(a, log_tau):
        return np.log(population(a, log_tau) @ likelihoods).sum(axis=1, keepdims=True) + log_prior(
            a, log_spread=log_tau
        )

    grid = Grid(log_joint, [0, -1], reach=11)
    model = proper_model(name, "y ~ 1 + (1 | g)", tau=SPREAD, **{family.own: 0.5} if family.own else {})
    weights, deviation = population(*grid.points), level - grid.points[0]
    first, second = (
        grid.mass @ ((weights * deviation**k) @ likelihoods / (weights @ likelihoods).clip(1e-300))
        for k in (1, 2)
    )
    for method in ("auto", "sample"):
        results = model.fit(data, method=method)
        assert np.isinf(results.effective_draws) == (method == "auto")
        assert_summary(results, grid.summary(None, np.exp))
        assert results.log_evidence == pytest.approx(
            grid.log_evidence, abs=1e-4 if method == "auto" else 0.05
        )
        assert_moments(results.effects("g"), first, np.sqrt(second - first**2), SAMPLED)
