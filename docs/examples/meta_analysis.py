"""A meta-analysis of 12 simulated trials. To save the figure, give a folder as the argument."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br
from bayesreg import priors

rng = np.random.default_rng(5)
trials = pd.DataFrame({"trial": [f"Trial {letter}" for letter in "ABCDEFGHIJKL"]})
trials["dose"], trials["se"] = rng.integers(1, 6, 12), rng.uniform(0.1, 0.35, 12)
trials["log_or"] = rng.normal(rng.normal(0.1 - 0.17 * trials["dose"], 0.1), trials["se"])

results = br.HierNormal("log_or", se="se", group="trial", tau=priors.HalfNormal(scale=0.5)).fit(trials)
print(results.summary())

print("\nThe pooled odds ratio, and the odds ratio in a new trial (simulated data):")
print(results.select("mu").transform(np.exp))
print(results.new_group.transform(np.exp))

print("\nWith the dose as a moderator:")
moderated = br.HierNormal("log_or ~ dose", se="se", group="trial", tau=priors.HalfNormal(scale=0.5)).fit(
    trials
)
print(moderated.summary_frame().round(3))

print("\nHow well each trial is predicted from the others:")
print(results.loo())
print(br.compare({"pooled": results, "by dose": moderated}).iloc[:, :4].round(2))

print("\nUnder other priors on tau:")
wide, heavy = {"tau": priors.HalfNormal(scale=1)}, {"tau": priors.HalfCauchy(scale=0.5)}
print(results.sensitivity(wide=wide, heavy=heavy).round(3))

print("\nThe trials' odds ratios in LaTeX:")
print(results.groups.transform(np.exp).summary().as_latex())

for folder in sys.argv[1:]:
    ax = results.plot("forest", transform=np.exp)
    ax.set_xlabel("odds ratio")
    ax.figure.savefig(Path(folder, "meta_forest.png"))
