"""The toxicity assay of Racine et al. (1986). To save the figures, give a folder as the argument."""

import sys
from pathlib import Path

import pandas as pd

import bayesreg as br

results = br.BayesLogit("deaths ~ dose", trials="animals", prior=br.priors.Flat()).fit(br.datasets.bioassay())
print(results.summary())

print("\nLD10, LD50 and LD90, in log g/ml:")
print(results.effective_dose([0.1, 0.5, 0.9], dose="dose"))

print("\nThe probability of death, with its band:")
doses = pd.DataFrame(index=pd.Index([-0.8, -0.4, 0.0, 0.4, 0.8], name="dose"))
print(results.get_prediction(doses))

print()
print(results.check())

print("\nThe normal approximation misses the slope's skew:")
tables = {"posterior": results, "normal": results.normal_approximation()}
print(pd.DataFrame({name: table.summary_frame().loc["dose"] for name, table in tables.items()}).T.round(2))

for folder in sys.argv[1:]:
    for kind in ("dose-response", "joint"):
        results.plot(kind).figure.savefig(Path(folder, f"assay_{kind}.png"))
