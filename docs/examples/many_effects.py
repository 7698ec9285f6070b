"""Five thousand simulated noisy effects, most of them zero.

To save the figure, give a folder as the argument.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br

rng = np.random.default_rng(6)
genes = pd.DataFrame({"se": rng.uniform(0.5, 1.5, 5_000)})
genes["truth"] = rng.normal(0, rng.choice([0, 1, 3], 5_000, p=[0.8, 0.1, 0.1]))
genes["effect"] = rng.normal(genes["truth"], genes["se"])

families = ["normal", "point-normal", "scale-mixture", "npmle"]
fits = {prior: br.EmpiricalBayesNormal("effect", se="se", prior=prior).fit(genes) for prior in families}

print("Each prior's log likelihood, and its error against the simulated truth.")
print("(A more flexible family always has the higher likelihood; a gain of a few units is chance.)")
scores = {
    prior: {"llf": fit.llf, "rmse": np.sqrt(np.mean((fit.groups.params - genes["truth"]) ** 2))}
    for prior, fit in fits.items()
}
print(pd.DataFrame(scores).T.round(2))

results = fits["scale-mixture"]
print(results.summary(max_rows=6))

print("\nThe surest signs:")
effects = results.groups
genes = genes.assign(shrunken=effects.params, lfsr=effects.lfsr)
print(genes.nsmallest(5, "lfsr").to_string(float_format="{:.3g}".format))

found = genes[effects.discoveries(0, side="either", fdr=0.05)]
wrong = np.sign(found["shrunken"]) != np.sign(found["truth"])
print(f"\n{len(found)} discoveries at a false sign rate of 5%. In truth, {wrong.mean():.1%} are wrong.")

for folder in sys.argv[1:]:
    results.plot().figure.savefig(Path(folder, "effects_shrinkage.png"))
