"""A tour of the seven estimators."""

import bayesreg as br
from bayesreg import datasets, priors

# A rate: asthma deaths in a city, with what is known of other cities as the prior.
other_cities = priors.Gamma.from_mean(0.6, upper=1.44)
asthma = br.PoissonGamma("deaths", exposure="people", per=100_000, prior=other_cities).fit(datasets.asthma())
print(asthma.summary())
print(f"P(rate above 1 per 100,000) = {asthma.sf(1)['rate']:.3f}\n")

# Shares: a poll, and the lead.
poll = br.DirichletMultinomial(["clinton", "trump", "other"]).fit(datasets.poll())
print(poll.summary())
print(f"P(Clinton leads) = {poll.contrast('clinton', 'trump').sf(0).item():.3f}\n")

# A logistic regression: a toxicity assay, and the dose that kills half.
assay = br.BayesLogit("deaths ~ dose", trials="animals", prior=priors.Flat()).fit(datasets.bioassay())
print(assay.summary())
lower, median, upper = assay.effective_dose(0.5, dose="dose").quantile([0.025, 0.5, 0.975]).iloc[0]
print(f"LD50 = {median:.3f}, with 95% interval {lower:.3f} to {upper:.3f}\n")

# Proportions in groups: do 71 experiments on rats differ by more than chance?
rats = datasets.rat_tumors()
varying = br.HierBetaBinomial("tumors", trials="rats", group="experiment").fit(rats)
alike = br.HierBetaBinomial("tumors", trials="rats", pooling="complete").fit(rats)
print(varying.summary(max_rows=6))
print(f"Bayes factor against complete pooling = {br.bayes_factor(varying, alike):,.0f}\n")

# Estimates with standard errors: coaching in eight schools, by full Bayes and by empirical Bayes.
schools = datasets.eight_schools()
print(br.HierNormal("effect", se="se", group="school").fit(schools).summary(), end="\n\n")
print(br.EmpiricalBayesNormal("effect", se="se", group="school").fit(schools).summary())

# A regression of any family, with random terms: the same rats, with an intercept for each experiment.
mixed = br.BayesGLM("tumors ~ 1 + (1 | experiment)", family="binomial", trials="rats").fit(rats)
print(f"\n{mixed.summary(max_rows=6)}")
