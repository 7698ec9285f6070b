"""A model's options cannot be changed under its results."""

import pickle

import pytest

import bayesreg as br
from bayesreg import priors
from tests.support.fits import GROUPS

BY_KEY = {
    "rates": lambda key: br.PoissonGamma("y", exposure="n", group=key),
    "proportions": lambda key: br.HierBetaBinomial("y", trials="n", group=key),
    "shares": lambda key: br.DirichletMultinomial(["y", "a", "b"], group=key),
    "logit": lambda key: br.BayesLogit("y ~ 1", trials="n", group=key),
    "normal": lambda key: br.HierNormal("effect", se="se", group=key),
    "empirical": lambda key: br.EmpiricalBayesNormal("effect", se="se", group=key),
}


@pytest.mark.parametrize("model", BY_KEY.values(), ids=BY_KEY)
def test_a_list_is_copied_and_frozen(model):
    key = ["g"]
    results = model(key).fit(GROUPS)
    before = results.predict(GROUPS)
    key[0] = "x"
    with pytest.raises(TypeError, match="cannot be changed"):
        results.model.group.append("x")
    assert results.predict(GROUPS).equals(before)
    assert pickle.loads(pickle.dumps(results)).model == model(["g"])


def test_a_dict_is_copied_and_frozen():
    prior = {"x": priors.Normal(mean=0, sd=1)}
    model = br.BayesLogit("y ~ x", trials="n", prior=prior)
    prior.clear()
    with pytest.raises(TypeError, match="cannot be changed"):
        model.prior["x"] = None
    assert list(pickle.loads(pickle.dumps(model)).prior) == ["x"]
