"""The figures of two introductory lectures, one on empirical Bayes and one on hierarchical models.

The asthma, poll and bioassay numbers are the lectures' own. Their files of mice and of IQ scores are not
available, so those two are simulated stand-ins, whose answers differ a little.
To save the figures, give a folder.
"""

import sys
from pathlib import Path

import pandas as pd

import bayesreg as br
from bayesreg import datasets, priors

figures = {}

# Asthma: two priors for a death rate, and what one year and ten years of data make of them.
beliefs = {"Gamma(3, 5)": priors.Gamma(shape=3, rate=5), "Gamma(1.2, 2)": priors.Gamma(shape=1.2, rate=2)}
spans = {"one year": datasets.asthma(), "ten years": pd.concat([datasets.asthma()] * 10, ignore_index=True)}
for name, prior in beliefs.items():
    model = br.PoissonGamma("deaths", exposure="people", per=100_000, prior=prior)
    figures["asthma_priors"] = model.prior_only().plot(ax=figures.get("asthma_priors"), label=name)
    print(f"Under {name}, P(rate < 1.5) is {model.prior_only().cdf(1.5).item():.3f} before the data.")
    for span, city in spans.items():
        rate, key = model.fit(city).select("rate"), f"asthma_{span.replace(' ', '_')}"
        figures[key] = rate.plot(ax=figures.get(key), label=f"{name} prior", quantity="Deaths per 100,000")
        print(f"  After {span}, the posterior mean is {rate.params.item():.3f}.")
for span, city in spans.items():  # the lecture's normal approximation leaves the prior out
    normal = model.fit(city).normal_approximation(use_prior=False)
    normal.plot(ax=figures[f"asthma_{span.replace(' ', '_')}"], label="Normal, from the likelihood")

# A poll: the ratio of two candidates' shares, and their contours against the normal approximation's.
poll = br.DirichletMultinomial(["clinton", "trump", "other"], prior=priors.Dirichlet(1)).fit(datasets.poll())
ratio = poll.contrast("clinton", "trump", kind="ratio")
print(f"\nP(Clinton leads) = {ratio.sf(1).item():.3f}")
figures["poll_ratio"] = ratio.plot()
figures["poll_contours"] = poll.plot("joint", rows=["clinton", "trump"])

# A bioassay: the curve, a skewed posterior that the normal approximation misses, and the LD50.
assay = br.BayesLogit("deaths ~ dose", trials="animals", prior=priors.Flat()).fit(datasets.bioassay())
print("\nThe bioassay's maximum-likelihood estimates:")
print(assay.normal_approximation().summary(digits=2))
figures["bioassay_curve"] = assay.plot("curve")
figures["bioassay_contours"] = assay.plot("joint")
figures["bioassay_ld50"] = assay.effective_dose(0.5, dose="dose").plot(quantity="LD50 (log g/ml)")

# Simulated mice: 50 strains' risks come from Beta(a, b), where a and b are each 1, 2 or 3.
mice, grid = datasets.simulated_mice(), priors.Discrete(a=[1, 2, 3], b=[1, 2, 3])
model = br.HierBetaBinomial("sick", trials="mice", group="strain", hyperprior=grid)
before, strains = model.prior_only(), model.fit(mice)
alike = br.HierBetaBinomial("sick", trials="mice", pooling="complete", prior=priors.Beta(a=1, b=1)).fit(mice)
print(f"\nSimulated mice: the Bayes factor for differing strains is {br.bayes_factor(strains, alike):,.0f}.")
figures["mice_hyperposterior"] = strains.plot("hyperposterior")
figures["mice_histogram"] = strains.plot("histogram", quantity="Risk of disease (simulated mice)")
ax = before.new_group.plot(label="Prior", quantity="Risk in a new strain (simulated mice)")
figures["mice_new_strain"] = strains.new_group.plot(ax=ax, label="Posterior")
ten = {"mice": [10]}
ax = before.predictive(ten).plot(label="Prior", quantity="Sick among 10 of a new strain (simulated mice)")
figures["mice_predictive"] = strains.predictive(ten).plot(ax=ax, label="Posterior")

# Simulated IQ scores: is a test centred at 100, given the sds within and between people?
scores = datasets.simulated_iq()
test = br.HierNormal("iq", group="person", sigma=8, tau=15).fit(scores)
print(f"\nSimulated IQ scores: P(mu > 100) = {test.sf(100).item():.3f}")
figures["iq_centre"] = test.select("mu").plot(reference=100, quantity="The test's centre (simulated scores)")

# Empirical Bayes: plugging in the centre gives a person the same mean as integrating does, and less spread.
first_scores = scores.drop_duplicates("person").head(3)
ax = None
for adjust, label in {False: "Centre plugged in", True: "Centre integrated over"}.items():
    fit = br.EmpiricalBayesNormal("iq", se=8, group="person", tau=15, adjust=adjust).fit(first_scores)
    ax = fit.groups.select(1).plot(ax=ax, label=label, quantity="A person's true score (simulated)")
figures["iq_empirical_bayes"] = ax
figures = {f"lecture_{name}": ax for name, ax in figures.items()}

for folder in sys.argv[1:]:
    for name, ax in figures.items():
        ax.figure.savefig(Path(folder, f"{name}.png"), dpi=80)
