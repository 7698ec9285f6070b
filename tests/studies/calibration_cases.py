"""Small problems, one for each estimator and route, whose truth is drawn from the prior that fits them.

Each case simulates with NumPy and SciPy alone, fits through the public interface, and yields
``(name, rank)`` pairs. If the posterior is right, every rank is uniform on (0, 1).
"""

from dataclasses import dataclass
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from scipy import special

import bayesreg as br
from bayesreg import priors

JOINT_DRAWS = 39
#: Few effective draws keep the study quick, and expose a sampler's bias no less.
EFFECTIVE_DRAWS = 400
#: Half-normal spreads give a funnel. These keep away from 0, for the cases where its grid would be dear.
SD, MODERATE_SD = priors.HalfNormal(scale=0.8), priors.LogNormal(median=0.6, log_sd=0.4)


@dataclass
class Replicate:
    """The random numbers of one replicate, and the route that its fit took."""

    rng: np.random.Generator
    route: str = "none"

    def fit(self, model, data, **options):
        seed = int(self.rng.integers(2**32))
        results = model.fit(pd.DataFrame(data), rng=seed, effective_draws=EFFECTIVE_DRAWS, **options)
        self.route = results.diagnostics.method
        return results

    def sd(self, prior):
        """Draw an sd from its prior; a number is known."""
        if prior is MODERATE_SD:
            return self.rng.lognormal(np.log(prior.median), prior.log_sd)
        return abs(self.rng.normal(0, prior.scale)) if prior is SD else prior

    def ranks(self, table, truth, atom=0.0):
        """Return each row's P(X <= truth); at a random height within the step, if ``atom`` is its reach."""
        truth = pd.Series(truth, index=table.index, dtype=float)
        if not atom:
            return table.cdf(truth).to_numpy()
        below, above = (table.cdf(truth + shift).to_numpy() for shift in (-atom, atom))
        return below + self.rng.random(len(truth)) * (above - below)

    def parameters(self, results, truth, atom=0.0):
        return zip(map(str, results.index), self.ranks(results, truth, atom), strict=True)

    def first(self, name, table, truth, atom=0.0):
        return name, self.ranks(table, truth, atom)[0]

    def joint(self, table, truth, log_likelihood, total=lambda values: values.sum(axis=-1)):
        """Rank two functions of all the rows among draws.

        Their sum shows whether rows move together as they should. The log likelihood shows a fit
        that ignores data, which ranks of parameters cannot (Modrak et al. 2023).
        """
        values = np.vstack([np.ravel(truth), table.sample(JOINT_DRAWS, rng=self.rng)])
        for name, function in (("sum", total), ("log likelihood", log_likelihood)):
            true, *drawn = function(values)
            tied = np.isclose(drawn, true, rtol=1e-12, atol=0)
            below = np.sum(np.less(drawn, true) & ~tied)
            yield name, (below + self.rng.random() * (tied.sum() + 1)) / (JOINT_DRAWS + 1)


def binomial_log_likelihood(y, n, p):
    return np.sum(special.xlogy(y, p) + special.xlog1py(n - y, -p), axis=-1)


def poisson_log_likelihood(y, n, rate):
    return np.sum(special.xlogy(y, rate) - n * rate, axis=-1)


def normal_log_likelihood(y, se, mean):
    return -np.sum(((y - mean) / se) ** 2, axis=-1) / 2


# Rates and proportions. The last group is not observed.

SIZES = np.array([4, 1, 9, 25, 60, 12])
GRID = {"a": [1.0, 2.0, 6.0], "b": [2.0, 9.0]}
GRID_WEIGHTS = np.array([[1, 2], [3, 1], [2, 1]]) / 10


def _counts(run, binomial, a, b, truth=None, atom=0.0, **options):
    rng, partial_pooling = run.rng, truth is not None
    theta = rng.beta(a, b, len(SIZES)) if binomial else rng.gamma(a, 1 / b, len(SIZES))
    outcomes = partial(rng.binomial, SIZES, theta) if binomial else partial(rng.poisson, SIZES * theta)
    estimator = (
        partial(br.HierBetaBinomial, trials="n") if binomial else partial(br.PoissonGamma, exposure="n")
    )
    model = estimator("y", group="g", pooling="partial" if partial_pooling else "none", **options)
    rows = pd.DataFrame({"y": outcomes(), "n": SIZES, "g": range(len(SIZES))})
    results = run.fit(model, rows[:-1])
    if partial_pooling:
        yield from run.parameters(results, truth, atom)
    yield run.first("group", results.groups, theta[:-1])
    yield run.first("new group", results.new_group, theta[-1])
    yield run.first("predictive", results.predictive(rows.loc[[2]]), outcomes()[2], atom=0.5)
    log_likelihood = binomial_log_likelihood if binomial else poisson_log_likelihood
    yield from run.joint(
        results.groups, theta[:-1], partial(log_likelihood, rows["y"].to_numpy()[:-1], SIZES[:-1])
    )


def rates_fixed(run):
    return _counts(run, False, 1.5, 2.0, prior=priors.Gamma(shape=1.5, rate=2))


def proportions_fixed(run):
    return _counts(run, True, 0.8, 2.0, prior=priors.Beta(a=0.8, b=2))


def _on_grid(run, binomial):
    row, column = divmod(run.rng.choice(GRID_WEIGHTS.size, p=GRID_WEIGHTS.ravel()), len(GRID["b"]))
    a, b = GRID["a"][row], GRID["b"][column]
    truth = [a / (a + b), 1 / (a + b + 1)] if binomial else [a / b, a**-0.5]
    hyperprior = priors.Discrete(**GRID, weights=GRID_WEIGHTS)
    return _counts(run, binomial, a, b, truth, atom=1e-9, hyperprior=hyperprior)


def rates_discrete(run):
    return _on_grid(run, binomial=False)


def proportions_discrete(run):
    return _on_grid(run, binomial=True)


def rates_continuous(run):
    mean, cv = run.rng.lognormal(np.log(0.5), 1), run.sd(SD)
    hyperprior = priors.MeanSpread(mean=priors.LogNormal(median=0.5, log_sd=1), spread=SD)
    return _counts(run, False, cv**-2, cv**-2 / mean, [mean, cv], hyperprior=hyperprior)


def proportions_continuous(run):
    """The default hyperprior, which is proper and does not look at the data."""
    mean, spread = run.rng.beta(0.5, 0.5), abs(run.rng.normal())
    a, b = 1 / ((1 - mean) * spread**2), 1 / (mean * spread**2)
    return _counts(run, True, a, b, [mean, 1 / (a + b + 1)])


# Shares


def _shares(run, alpha, truth=None, **options):
    rng, names = run.rng, list("abc")[: len(alpha)]
    shares = rng.dirichlet(alpha, len(SIZES))
    counts = rng.multinomial(SIZES, shares)[:-1]
    pooling = "none" if truth is None else "partial"
    model = br.DirichletMultinomial(names, group="g", pooling=pooling, **options)
    results = run.fit(model, pd.DataFrame(counts, columns=names).assign(g=range(len(counts))))
    if truth is not None:
        yield from run.parameters(results, truth)
    yield run.first("group", results.groups, shares[:-1].ravel())
    yield run.first("new group", results.new_group, shares[-1])
    later = rng.multinomial(SIZES[2], shares[2])
    new = pd.DataFrame([later], columns=names).assign(g=2)
    yield run.first("predictive", results.predictive(new), later, atom=0.5)
    yield from run.joint(
        results.groups,
        shares[:-1],
        lambda values: special.xlogy(counts.ravel(), values).sum(axis=1),
        total=lambda values: values[:, :: len(alpha)].sum(axis=1),
    )


def shares_fixed(run):
    return _shares(run, [2, 1, 0.6], prior=priors.Dirichlet([2, 1, 0.6]))


def _pooled_shares(run, weights, sd):
    mean, spread = run.rng.dirichlet(weights), run.sd(sd)
    total = 2 * np.mean(1 / mean) / spread**2
    hyperprior = priors.MeanSpread(mean=priors.Dirichlet(weights), spread=sd)
    return _shares(run, total * mean, [*mean, 1 / (total + 1)], hyperprior=hyperprior)


def shares_two_categories(run):
    return _pooled_shares(run, [2, 1], MODERATE_SD)


def shares_three_categories(run):
    return _pooled_shares(run, [3, 2, 1], SD)


# Normal measurements. The last row is not observed, and its group is new at every level.

COEFFICIENT = priors.Normal(mean=1, sd=2)
ROWS = pd.DataFrame(
    {
        "g": [0, 0, 1, 2, 2, 2, 3, 4, 4, 5, 6],
        "district": [0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3],
        "x": [-1.0, 0.5, 2, 0, 1, -2, 0.3, 1.5, -0.5, 1, 0],
        "se": [1.0, 2, 0.3, 1, 1.5, 3, 0.7, 1, 1, 2, 1],
    }
)


def _normal(run, *, tau=SD, sigma=None, sloped=False, nested=False):
    rng, levels = run.rng, ["g", "district"][: 1 + nested]
    coefficients = rng.normal(COEFFICIENT.mean, COEFFICIENT.sd, 1 + sloped)
    taus = [run.sd(tau) for _ in levels]
    noise = ROWS["se"].to_numpy() if sigma is None else np.full(len(ROWS), run.sd(sigma))
    effects = [rng.normal(0, sd, len(ROWS))[ROWS[level]] for sd, level in zip(taus, levels, strict=True)]
    mean = coefficients[0] + sloped * coefficients[-1] * ROWS["x"].to_numpy() + sum(effects)
    rows = ROWS.assign(y=rng.normal(mean, noise))
    model = br.HierNormal(
        "y ~ x" if sloped else "y",
        group="g",
        nested_in=levels[1:] or None,
        tau=tau,
        prior=COEFFICIENT,
        **({"se": "se"} if sigma is None else {"sigma": sigma}),
    )
    results = run.fit(model, rows[:-1])
    sds = zip([*taus, noise[0]], [tau] * len(taus) + [sigma], strict=True)
    unknown = [value for value, prior in sds if isinstance(prior, priors.Univariate)]
    yield from run.parameters(results, [*coefficients, *unknown])
    groups = pd.Series(mean).groupby(ROWS["g"]).mean().to_numpy()[:-1]
    yield "group", run.ranks(results.groups, groups)[1]
    new = results.get_prediction(rows[-1:]) if sloped else results.new_group
    yield run.first("new group", new, mean[-1])
    yield run.first("predictive", results.predictive(rows[:1]), rng.normal(mean[0], noise[0]))
    if nested:
        yield run.first("district", results.level("district"), coefficients[0] + effects[1][0])
    log_likelihood = partial(normal_log_likelihood, rows["y"].to_numpy()[:-1], ROWS["se"].to_numpy()[:-1])
    yield from run.joint(results.get_prediction(rows[:-1]), mean[:-1], log_likelihood)


def normal_known_sds(run):
    return _normal(run, tau=0.8, sigma=1.2, sloped=True)


def normal_unknown_tau(run):
    return _normal(run)


def normal_regression(run):
    return _normal(run, sigma=SD, sloped=True)


def normal_nested(run):
    return _normal(run, tau=MODERATE_SD, nested=True)


def normal_nested_raw(run):
    return _normal(run, sigma=SD, nested=True)


def _given_prior(run, prior, theta):
    se = ROWS["se"].to_numpy()[: len(theta) - 1]
    rows = pd.DataFrame({"y": run.rng.normal(theta[:-1], se), "se": se})
    results = run.fit(br.EmpiricalBayesNormal("y", se="se", prior=prior), rows)
    yield run.first("group", results.groups, theta[:-1], atom=1e-9)
    yield run.first("new group", results.new_group, theta[-1], atom=1e-9)
    yield run.first("predictive", results.predictive(rows[:1]), run.rng.normal(theta[0], se[0]))
    yield from run.joint(results.groups, theta[:-1], partial(normal_log_likelihood, rows["y"].to_numpy(), se))


def means_normal_prior(run):
    return _given_prior(run, COEFFICIENT, run.rng.normal(COEFFICIENT.mean, COEFFICIENT.sd, 6))


def means_mixture_prior(run):
    weights, means, sds = np.array([[0.5, 0.3, 0.2], [0, 0, 2], [0, 3, 0.5]])
    part = run.rng.choice(3, 6, p=weights)
    prior = priors.NormalMixture(weights=weights, means=means, sds=sds)
    return _given_prior(run, prior, run.rng.normal(means[part], sds[part]))


# Logits. The last row is not observed, and its group is new.


def _logit(run, slopes, trials, sd=1.5, groups=None, tau=SD):
    rng, trials = run.rng, np.asarray(trials)
    x = pd.DataFrame(rng.normal(0.5, 1, (len(trials), slopes))).add_prefix("x")
    truth = rng.normal(0, sd, 1 + slopes)
    log_odds, options = truth[0] + x.to_numpy() @ truth[1:], {}
    if groups is not None:
        truth, options = [*truth, run.sd(tau)], {"group": "g", "tau": tau}
        effects = rng.normal(0, truth[-1], max(groups) + 1)
        log_odds = log_odds + effects[groups]
    p = special.expit(log_odds)
    rows = x.assign(y=rng.binomial(trials, p), n=trials, g=groups)
    prior = priors.Normal(mean=0, sd=sd)
    results = run.fit(br.BayesLogit(" + ".join(["y ~ 1", *x]), trials="n", prior=prior, **options), rows[:-1])
    yield from run.parameters(results, truth)
    yield run.first("prediction", results.get_prediction(rows[-1:]), p[-1])
    yield run.first("predictive", results.predictive(rows[:1]), rng.binomial(trials[0], p[0]), atom=0.5)
    log_likelihood = partial(binomial_log_likelihood, rows["y"].to_numpy()[:-1], trials[:-1])
    if groups is None:
        design = np.column_stack([np.ones(len(x)), x])[:-1]
        yield from run.joint(results, truth, lambda values: log_likelihood(special.expit(values @ design.T)))
    else:
        yield run.first("group", results.groups, effects[:-1])
        yield run.first("new group", results.new_group, effects[-1])
        yield from run.joint(results.get_prediction(rows[:-1]), p[:-1], log_likelihood)


def logit_assay(run):
    return _logit(run, 1, [5] * 5, sd=2.5)


def logit_regression(run):
    return _logit(run, 3, [3] * 12)


def logit_chains(run):
    """Problems that need the chains are slow, so importance sampling is made to fall short on a small one."""
    with mock.patch("bayesreg.regression.solvers.choose._weighted", return_value=None):
        yield from _logit(run, 2, [3] * 8)


def logit_groups(run):
    return _logit(run, 0, [8, 3, 15, 6], groups=[0, 1, 2, 3], tau=MODERATE_SD)


def logit_groups_regression(run):
    return _logit(run, 1, [8, 3, 15, 6, 5, 6], groups=[0, 0, 1, 2, 2, 3])


#: Each case, and the route that it is there to test.
CASES = {
    rates_fixed: "closed form",
    rates_discrete: "sum over the (a, b) grid",
    rates_continuous: "quadrature",
    proportions_fixed: "closed form",
    proportions_discrete: "sum over the (a, b) grid",
    proportions_continuous: "quadrature",
    shares_fixed: "closed form",
    shares_two_categories: "quadrature",
    shares_three_categories: "importance sampling",
    normal_known_sds: "closed form",
    normal_unknown_tau: "quadrature",
    normal_regression: "quadrature",
    normal_nested: "quadrature",
    normal_nested_raw: "importance sampling",
    means_normal_prior: "given prior",
    means_mixture_prior: "given prior",
    logit_assay: "quadrature",
    logit_regression: "importance sampling",
    logit_chains: "HMC",
    logit_groups: "quadrature",
    logit_groups_regression: "sparse HMC",
}
