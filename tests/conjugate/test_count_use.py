"""The three count models in use: defaults, labels, new rows, checks, and the remedies that errors name."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg import priors

RNG = np.random.default_rng(1)
SHARES = RNG.dirichlet([12, 26, 42], 6).repeat(8, axis=0)
WARDS = pd.DataFrame(RNG.multinomial(200, SHARES), columns=["y", "z", "rest"])
WARDS = WARDS.assign(ward=np.repeat(list("abcdef"), 8), n=200)
MODELS = {
    "rates": br.PoissonGamma("y", exposure="n", group="ward", pooling="partial"),
    "proportions": br.HierBetaBinomial("y", trials="n", group="ward"),
    "shares": br.DirichletMultinomial(["y", "z", "rest"], group="ward", pooling="partial"),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@pytest.mark.parametrize("counts", [[4, 499_996], [900, 700, 12, 3, 1, 1]])
def test_identical_groups_are_no_evidence_of_spread(counts):
    data = pd.DataFrame([counts] * 8)
    fits = (
        br.DirichletMultinomial(list(data), pooling=pooling).fit(data) for pooling in ("partial", "complete")
    )
    assert br.bayes_factor(*fits) < 1


def test_one_proportion_has_jeffreys_interval():
    results = br.HierBetaBinomial("y", trials="n", pooling="complete").fit({"y": [0], "n": [400]})
    assert results.conf_int().iloc[0].tolist() == pytest.approx(stats.beta.interval(0.95, 0.5, 400.5))


def test_a_text_outcome_needs_its_success_named():
    data = pd.DataFrame({"state": ["ill", "well", "well", "ill", "well"]})
    model = br.HierBetaBinomial("state", pooling="complete")
    with pytest.raises(br.DataError, match="success="):
        model.fit(data)
    named = replace(model, success="ill")
    assert (
        named.fit(data).params["p"] == named.fit([data[:1], data[1:]]).params["p"] == pytest.approx(2.5 / 6)
    )
    with pytest.raises(br.DataError, match="more than two"):
        named.fit(data).update({"state": ["dead"]})
    with pytest.raises(br.DataError, match="Did you mean 'ill'"):
        replace(model, success="Ill").fit(data)
    with pytest.raises(ValueError, match="Leave out one"):
        replace(named, trials="n")


@every_model
def test_a_list_of_keys_cannot_be_changed_under_a_fit(model):
    keys = ["ward"]
    results = replace(model, group=keys, pooling="none").fit(WARDS)
    keys[0] = "n"
    assert results.predict(WARDS).to_numpy().ravel()[0] == results.params.iloc[0]


def test_shares_are_predicted_for_people_who_did_not_answer():
    people = pd.DataFrame({"town": list("AAABB"), "vote": ["yes", "yes", None, "no", " "]})
    results = br.DirichletMultinomial("vote", group="town").fit(people, missing="drop")
    assert results.predict(people)["yes"].tolist() == pytest.approx([2.5 / 3] * 3 + [0.5 / 2] * 2)
    assert results.predictive(people).params[2, "yes"] == pytest.approx(2.5 / 3)


@every_model
def test_without_effects_a_prediction_is_the_population_s_mean(model):
    results, new = model.fit(WARDS), {"ward": ["a", "unseen"]}
    expected = np.tile(results.summary_frame().iloc[:-1], (2, 1))
    np.testing.assert_allclose(results.get_prediction(new, effects=False).summary_frame(), expected)
    assert results.predict(new, effects=["ward"]).equals(results.predict(new))
    pooled = replace(model, pooling="complete").fit(WARDS)
    assert pooled.predict(new, effects=False).equals(pooled.predict(new))


@every_model
@pytest.mark.parametrize("blocks", [False, True])
def test_a_row_number_names_a_fitted_row_only_beside_its_outcome(model, blocks):
    data = WARDS.iloc[::4].reset_index(drop=True)
    results = replace(model, group=None).fit([data[:5], data[5:]] if blocks else data)
    fitted, fresh = (results.predict(rows).to_numpy().ravel() for rows in (data.tail(2), {"n": [200]}))
    assert fitted == pytest.approx(results.groups.params.to_numpy()[-len(fitted) :], rel=0.01)
    assert fresh == pytest.approx(results.new_group.params.to_numpy(), rel=0.01)


@every_model
def test_a_gap_in_a_new_size_raises_or_gives_nan(model):
    new = WARDS.head(3).assign(n=[200, None, 200], z=[60, None, 60])
    with pytest.raises(br.DataError, match="missing"):
        model.fit(WARDS).predictive(new)
    gaps = model.fit(WARDS, missing="drop").predictive(new).params.isna()
    assert (
        gaps.groupby(level=0).all().tolist() == gaps.groupby(level=0).any().tolist() == [False, True, False]
    )


@every_model
@pytest.mark.parametrize("pooling", ["partial", "complete"])
def test_a_wild_row_within_a_group_fails_the_check(model, pooling):
    model = replace(model, pooling=pooling)
    sound = WARDS if pooling == "partial" else WARDS[:8].assign(ward=list("aaaabbbb"))
    assert model.fit(sound).check().passed
    wild = sound.copy()
    wild.loc[3, ["y", "rest"]] += [35, -35]
    check = model.fit(wild).check()
    assert not check.passed
    assert check.outlying_rows.index.get_level_values(0)[0] == 3
    assert "not tested" in str(model.fit([wild[:4], wild[4:]]).check())


def test_the_remedies_for_overdispersion_work():
    data = WARDS.assign(y=np.random.default_rng(1).negative_binomial(5, 0.1, len(WARDS)))
    for model in (MODELS["rates"], br.PoissonGamma("y", exposure="n")):
        assert 'pooling="partial"' in str(model.fit(data).check())
    assert br.PoissonGamma("y", exposure="n", pooling="partial").fit(data).check().passed


def test_alike_groups_shares_match_a_plain_average_over_draws():
    counts = np.random.default_rng(0).multinomial(100, [0.5, 0.3, 0.2], 30)
    results = br.DirichletMultinomial([0, 1, 2], pooling="partial").fit(pd.DataFrame(counts))
    draws = results.sample(100_000, rng=0).to_numpy()
    alpha = draws[:, :3] * (1 / draws[:, 3:] - 1) + counts[0]
    law, bounds = stats.beta(alpha[:, 0], alpha[:, 1:].sum(axis=1)), results.groups.conf_int().iloc[0]
    assert [law.cdf(x).mean() for x in bounds] == pytest.approx([0.025, 0.975], abs=0.002)


BETA, GAMMA = priors.Beta(a=1, b=4), priors.Gamma.from_interval(0.01, 1)
SPREAD = priors.MeanSpread(spread=priors.HalfNormal(scale=2))
SINGLE, UNEXPOSED = {"y": [0, 1, 1], "g": list("aab")}, {"y": [3, 5, 0], "n": [9, 7, 0], "g": list("abc")}
MANY = pd.DataFrame(np.ones((2, 201), dtype=int))
EMPIRICAL = {"method": "empirical"}


def proportions(**options):
    return br.HierBetaBinomial("y", **options)


def rates(**options):
    return br.PoissonGamma("y", exposure="n", **options)


# What fails; then words of its remedy, each with the call that follows them.
REMEDIES = {
    "a prior under partial pooling": (
        lambda: proportions(prior=BETA),
        {
            "MeanSpread(mean=...)": lambda: proportions(hyperprior=priors.MeanSpread(mean=BETA)).prior_only(),
            'pooling="complete"': lambda: proportions(prior=BETA, pooling="complete").fit(SINGLE),
        },
    ),
    "both priors": (
        lambda: rates(prior=GAMMA, hyperprior=SPREAD),
        {'pooling="partial" without prior': lambda: rates(pooling="partial", hyperprior=SPREAD).fit(WARDS)},
    ),
    "a plug-in of a fixed prior": (
        lambda: rates(prior=GAMMA).fit(WARDS, **EMPIRICAL),
        {
            "Leave out method": lambda: rates(prior=GAMMA).fit(WARDS),
            'pooling="partial" without prior': lambda: rates(pooling="partial").fit(WARDS, **EMPIRICAL),
        },
    ),
    "single trials, and a hyperprior": (
        lambda: proportions(hyperprior=SPREAD).fit(SINGLE),
        {
            "group=": lambda: proportions(hyperprior=SPREAD, group="g").fit(SINGLE),
            'pooling="complete" without hyperprior': lambda: proportions(pooling="complete").fit(SINGLE),
        },
    ),
    "single trials, and a plug-in": (
        lambda: proportions().fit(SINGLE, **EMPIRICAL),
        {'pooling="complete" without method': lambda: proportions(pooling="complete").fit(SINGLE)},
    ),
    "a group without exposure": (
        lambda: rates(group="g").fit(UNEXPOSED),
        {
            "Gamma.from_interval": lambda: rates(group="g", prior=GAMMA).fit(UNEXPOSED),
            'pooling="partial"': lambda: rates(group="g", pooling="partial").fit(UNEXPOSED),
            "drop those rows": lambda: rates(group="g").fit(pd.DataFrame(UNEXPOSED)[:2]),
        },
    ),
    "a new group under Jeffreys' prior": (
        lambda: rates(group="ward").fit(WARDS).predict({"ward": ["new"]}),
        {
            "proper prior": lambda: rates(group="ward", prior=GAMMA).fit(WARDS).predict({"ward": ["new"]}),
            'pooling="partial"': lambda: MODELS["rates"].fit(WARDS).predict({"ward": ["new"]}),
        },
    ),
    "the mean of unpooled groups": (
        lambda: rates(group="ward", prior=GAMMA).fit(WARDS).predict(WARDS, effects=False),
        {'pooling="partial" without prior': lambda: MODELS["rates"].fit(WARDS).predict(WARDS, effects=False)},
    ),
    "rows that were added up": (
        lambda: rates().fit([WARDS, WARDS]).loo(),
        {
            "in memory": lambda: rates().fit(pd.concat([WARDS, WARDS])).loo(),
            'with pooling="complete"': lambda: (
                rates(group="ward", pooling="complete").fit([WARDS, WARDS]).loo()
            ),
        },
    ),
    "the prior of a mean rate": (
        lambda: rates(pooling="partial").prior_only(),
        {
            "LogNormal": lambda: rates(
                pooling="partial", hyperprior=priors.MeanSpread(mean=priors.LogNormal(median=1, log_sd=1))
            ).prior_only()
        },
    ),
    "groups of one outcome each": (
        lambda: proportions(trials="n").fit({"y": [0, 5], "n": 5}, **EMPIRICAL),
        {"leave out method": lambda: proportions(trials="n").fit({"y": [0, 5], "n": 5})},
    ),
    "too many categories": (
        lambda: br.DirichletMultinomial(list(MANY), pooling="partial").fit(MANY, **EMPIRICAL),
        {'"none" without method': lambda: br.DirichletMultinomial(list(MANY), pooling="none").fit(MANY)},
    ),
    "one answer": (
        lambda: br.DirichletMultinomial("n", group="ward", pooling="partial").fit(WARDS),
        {
            "MeanSpread(mean=priors.Dirichlet(": lambda: br.DirichletMultinomial(
                "n",
                group="ward",
                pooling="partial",
                hyperprior=priors.MeanSpread(mean=priors.Dirichlet({200: 1, 100: 1})),
            ).fit(WARDS)
        },
    ),
    "the evidence of a plug-in": (
        lambda: rates(pooling="partial").fit(WARDS, **EMPIRICAL).log_evidence,
        {
            "Leave out method": lambda: rates(pooling="partial").fit(WARDS).log_evidence,
            "llf": lambda: rates(pooling="partial").fit(WARDS, **EMPIRICAL).llf,
        },
    ),
}


@pytest.mark.parametrize(("attempt", "remedies"), REMEDIES.values(), ids=REMEDIES)
def test_every_remedy_works_at_the_first_try(attempt, remedies):
    for words, followed in remedies.items():
        with pytest.raises(ValueError, match=re.escape(words)):
            attempt()
        followed()


def test_a_number_of_trials_leaves_a_column_of_that_name_alone():
    table = pd.DataFrame({"trials": [1, 2], "y": [1, 17], "n": [20, 20]})
    results = br.HierBetaBinomial("y", trials="n", group="trials", pooling="none").fit(table)
    assert results.predictive(table, trials=42).params.tolist() == pytest.approx([3, 35])
