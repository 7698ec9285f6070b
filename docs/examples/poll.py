"""From a simulated clustered survey to shares and a lead. To save the figure, give a folder."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br

SUPPORT = {"East": [44, 18, 38], "North": [35, 20, 45], "South": [50, 15, 35], "West": [42, 22, 36]}


def simulated_wave(rng: np.random.Generator, first_town: int) -> pd.DataFrame:
    """Return a row for each respondent: 20 in each of 12 towns in each region."""
    towns = []
    for town, region in enumerate(np.repeat(list(SUPPORT), 12), first_town):
        votes = rng.choice(["Yes", "Undecided", "No"], 20, p=rng.dirichlet(np.divide(SUPPORT[region], 4)))
        towns.append(pd.DataFrame({"region": region, "town": town, "vote": votes}))
    wave = pd.concat(towns, ignore_index=True)
    return wave.assign(weight=rng.lognormal(0, 0.4, len(wave)))


rng = np.random.default_rng(2)
first, second = simulated_wave(rng, 0), simulated_wave(rng, 100)
design = {"weights": "weight", "strata": "region", "cluster": "town"}
results = br.DirichletMultinomial("vote", **design).fit(first)
print(results.summary())

print("\nThe lead of Yes over No (simulated data), and each answer's probability of being first:")
print(results.contrast("Yes", "No"))
print(results.ranks()["prob_top"].round(3).to_string())

print("\nThe lead in each region, where the regions borrow from each other:")
regions = br.DirichletMultinomial("vote", group="region", pooling="partial", **design).fit(first)
print(regions.groups.contrast("Yes", "No").summary(digits=2))

print("\nThe lead after a second wave:")
lead = results.update(second).contrast("Yes", "No")
print(lead)
print(f"P(Yes is ahead) = {lead.sf(0).item():.3f}")

figures = {"poll_regions": regions.plot(quantity="Share of answers")}

for folder in sys.argv[1:]:
    for name, ax in figures.items():
        ax.figure.savefig(Path(folder, f"{name}.png"), dpi=80)
