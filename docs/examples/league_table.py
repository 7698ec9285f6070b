"""A league table of simulated hospitals, and a simulated A/B test.

To save the figures, give a folder as the argument.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br

rng = np.random.default_rng(4)
hospitals = pd.DataFrame(
    {"hospital": [f"H{i:02}" for i in range(60)], "operations": rng.integers(40, 900, 60)}
)
hospitals["deaths"] = rng.binomial(hospitals["operations"], rng.beta(9, 141, 60))

results = br.HierBetaBinomial("deaths", trials="operations", group="hospital").fit(hospitals)
mortality = results.groups

print("The eight worst of 60 simulated hospitals. Rank 1 has the highest mortality:")
league = mortality.ranks(top=6).rename(columns={"prob_top": "worst_tenth"})
league["mortality"] = mortality.params
league["above_6%"] = mortality.discoveries(0.06, fdr=0.05)
print(league.nsmallest(8, "mean").drop(columns=["mean", "expected_loss"]).round(3))
print(f"{league['above_6%'].sum()} are flagged as above 6%, at a false discovery rate of 5%.")

pooled = br.HierBetaBinomial("deaths", trials="operations", group="hospital", pooling="complete").fit(
    hospitals
)
print(f"\nThe Bayes factor against one rate for all: {br.bayes_factor(results, pooled):.3g}")
print(br.compare({"partial": results, "complete": pooled}).round(2))

print("\nA simulated test of three pages. The expected loss is in orders per visitor:")
pages = pd.DataFrame(
    {"visitors": 4_000, "orders": rng.binomial(4_000, [0.050, 0.056, 0.052])}, index=list("ABC")
)
test = br.HierBetaBinomial("orders", trials="visitors", pooling="none").fit(pages)
print(pages.join(test.ranks()[["prob_top", "expected_loss"]]).round(5))
print(test.contrast("B", "A", kind="ratio"))

for folder in sys.argv[1:]:
    for kind in ("caterpillar", "funnel"):
        results.plot(kind).figure.savefig(Path(folder, f"league_{kind}.png"))
