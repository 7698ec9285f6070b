"""Each remedy that the normal estimators name works when it is followed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg import EmpiricalBayesNormal as Empirical
from bayesreg import HierNormal, priors

UNIT, WIDE = priors.HalfNormal(scale=1), priors.Normal(mean=0, sd=10)
ROWS = pd.DataFrame(
    {
        "y": [0.3, 2.1, -1.4, 0.9, 3.3, -2.0, 1.2, 5.0],
        "se": 0.5,
        "x": [1.0, 4, 2, 8, 5, 7, 3, 9],
        "g": list("aabbccdd"),
        "top": list("NNNNSSSS"),
    }
)
EXACT = ROWS.assign(se=[0, 0] + [9] * 6, y=[1, 1, *ROWS["y"][2:]])
WIDE_TABLE = pd.DataFrame({"k": np.arange(440) % 201, "g": np.arange(440) % 4, "y": np.sin(np.arange(440))})

# The model, the table, the words of the remedy, and each way to follow it: new options, or another model.
CASES = [
    (HierNormal("y", se=1), ROWS[:1], "Give tau a number, or a prior", [{"tau": 1}, {"tau": UNIT}]),
    (HierNormal("y", group="g"), ROWS.assign(y=1), "number for sigma", [{"tau": UNIT, "sigma": 1}]),
    (HierNormal("y"), ROWS, "se= or groups .* sigma a number", [{"se": "se"}, {"group": "g"}, {"sigma": 1}]),
    (HierNormal("y", group="g"), ROWS.assign(y=ROWS.index // 2), "Give sigma a number", [{"sigma": 1}]),
    (HierNormal("y", se=1, tau=priors.Flat()), ROWS[:2], "HalfNormal", [{"tau": UNIT}]),
    (HierNormal("y", se="se"), EXACT, "tau a positive number", [{"tau": 1}]),
    (HierNormal("y", se="se", tau=0), EXACT, "let tau be positive", [{"tau": 1}]),
    (HierNormal("y ~ x + I(2 * x)", se=1), ROWS, "Drop .* proper", [{"formula": "y ~ x"}, {"prior": WIDE}]),
    (HierNormal("y", se=1e-9, group="g"), ROWS, "nested_in=", [{"group": None, "nested_in": "g"}]),
    (
        HierNormal("y", group="g", nested_in="top"),
        ROWS.assign(g=list("aabb") * 2),
        "both",
        [{"group": ["top", "g"]}],
    ),
    (HierNormal("y ~ C(k)", se=1, nested_in="g"), WIDE_TABLE, "all sds but one", [{"tau": {"row": 1}}]),
    (
        Empirical("y", se=1),
        ROWS[:1],
        "tau a number.*HierNormal",
        [{"tau": 1}, HierNormal("y", se=1, tau=UNIT)],
    ),
    (Empirical("y", se=1), ROWS[:2], "tau a number.*HierNormal", [{"tau": 1}, HierNormal("y", se=1)]),
    (Empirical("y ~ x", se=1, prior="npmle"), ROWS[:2], "prior='normal'", [{"tau": 1, "prior": "normal"}]),
    (Empirical("y", se="se", adjust=False), EXACT, "tau a positive number", [{"tau": 1}]),
    (
        Empirical("y ~ x + I(2 * x)", se=1),
        ROWS,
        "HierNormal a proper",
        [HierNormal("y ~ x + I(2 * x)", se=1, prior=WIDE)],
    ),
    (
        Empirical("y", se=1e-9, group="g"),
        ROWS,
        "HierNormal.*nested_in=",
        [HierNormal("y", se=1e-9, nested_in="g")],
    ),
    (
        Empirical("y ~ x", se=1, prior="point-normal"),
        ROWS,
        "normal.*npmle.*offset",
        [{"prior": "normal"}, {"prior": "npmle"}, {"formula": "y ~ offset(x)"}],
    ),
]


@pytest.mark.usefixtures("exact_rows")
@pytest.mark.parametrize(("model", "table", "remedy", "ways"), CASES)
def test_an_error_s_remedy_gives_a_fit(model, table, remedy, ways):
    with pytest.raises(ValueError, match=remedy):
        model.fit(table)
    for way in ways:
        followed = replace(model, **way) if isinstance(way, dict) else way
        assert np.isfinite(followed.fit(table).conf_int()).all(axis=None)


def test_proper_priors_give_the_evidence_and_the_prior_alone():
    model = HierNormal("y", group="g")
    for ask in (model.prior_only, lambda: model.fit(ROWS).log_evidence):
        with pytest.raises(br.ImproperError, match=r"priors\.Normal.*priors\.HalfNormal"):
            ask()
    model = replace(model, prior=WIDE, tau=UNIT, sigma=UNIT)
    assert np.isfinite([model.fit(ROWS).log_evidence, *model.prior_only().params]).all()


@pytest.mark.parametrize("estimator", [HierNormal, Empirical])
def test_likely_slips_in_a_table_of_studies_are_remarked(estimator):
    studies, model = ROWS.assign(study=list("ABCDEFGA")), estimator("y", se="se", group="study")
    with pytest.warns(br.DataWarning, match="'study' repeats 'A'.*leave out group="):
        assert "repeated label" in model.fit(studies).summary().as_text()
    assert len(replace(model, group=None).fit(studies).groups) == 8
    assert len(replace(model, group="g").fit(studies).groups) == 4  # replicates by design: no warning
    with pytest.warns(br.DataWarning, match="'se' is 0 at .*'C'"):
        model.fit(studies[:7].assign(se=[1, 1, 0, 1, 1, 1, 1]))
