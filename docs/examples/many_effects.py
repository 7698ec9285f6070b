"""From 5,000 simulated genes, three samples against three, to discoveries.

To save the figures, give a folder.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br


def simulated_genes(rng: np.random.Generator) -> pd.DataFrame:
    """Return each gene's difference in means, and a standard error with 4 degrees of freedom."""
    truth = rng.normal(0, rng.choice([0, 1, 3], 5_000, p=[0.8, 0.1, 0.1]))
    error = np.sqrt(2 / rng.chisquare(6, 5_000))
    estimated = error * np.sqrt(rng.chisquare(4, 5_000) / 4)
    genes = pd.DataFrame({"truth": truth, "effect": rng.normal(truth, error), "se": estimated})
    return genes.set_axis(pd.Index([f"Gene {i}" for i in range(5_000)], name="gene"))


genes = simulated_genes(np.random.default_rng(6))
results = br.EmpiricalBayesNormal("effect", se="se", df=4, prior="scale-mixture").fit(genes)
print(results.summary(max_rows=4))

effects = results.groups
found = genes.assign(shrunken=effects.params, lfsr=effects.lfsr)[
    effects.discoveries(0, side="either", fdr=0.05)
]
print(f"\n{len(found)} discoveries at a false sign rate of 5%. The surest:")
print(found.nsmallest(5, "lfsr").to_string(float_format="{:.3g}".format))
wrong = np.sign(found["shrunken"]) != np.sign(found["truth"])
print(f"By the simulated truth, {wrong.mean():.1%} of the discoveries have the wrong sign.")

figures = {"effects_shrinkage": results.plot("shrinkage")}

for folder in sys.argv[1:]:
    for name, ax in figures.items():
        ax.figure.savefig(Path(folder, f"{name}.png"), dpi=80)
