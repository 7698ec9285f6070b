"""From 13 trials' 2 x 2 tables to a review's figures and table. To save them, give a folder."""

import sys
from pathlib import Path

import numpy as np

import bayesreg as br

trials = br.datasets.bcg()
arms = trials["cases"], trials["vaccinated"], trials["control_cases"], trials["controls"]
trials = trials.join(br.effect_sizes.log_risk_ratio(*arms))

tau = br.priors.HalfNormal(scale=0.5)
results = br.HierNormal("effect", se="se", group="trial", tau=tau).fit(trials)
print(results.summary(max_rows=4))

print("\nThe pooled risk ratio, and the risk ratio in a new trial:")
print(results.select("mu").transform(np.exp).summary(digits=2))
print(results.new_group.transform(np.exp).summary(digits=2))

print("\nThe pooled log risk ratio without each trial:")
print(results.influence().xs("mu", level="parameter").round(2))

print("\nUnder other priors on tau:")
wide, heavy = {"tau": br.priors.HalfNormal(scale=1)}, {"tau": br.priors.HalfCauchy(scale=0.5)}
print(results.sensitivity(wide=wide, heavy=heavy).round(3))

print("\nLatitude explains much of the heterogeneity:")
moderated = br.HierNormal("effect ~ latitude", se="se", group="trial", tau=tau).fit(trials)
print(moderated.summary_frame().round(3))
print(br.compare({"pooled": results, "by latitude": moderated}).iloc[:, :4].round(2))

print("\nThe trials' risk ratios, for the paper:")
print(results.groups.transform(np.exp).summary(digits=2).as_latex())

ratios = {"transform": np.exp, "quantity": "Risk ratio"}
figures = {
    "review_forest": results.plot("forest", by=trials["allocation"], order="observed", **ratios),
    "review_funnel": results.plot("funnel", **ratios),
    "review_bubbles": moderated.plot("curve", x="latitude", **ratios),
}

for folder in sys.argv[1:]:
    for name, ax in figures.items():
        ax.figure.savefig(Path(folder, f"{name}.png"), dpi=80)
