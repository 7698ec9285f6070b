"""Two waves of a simulated, weighted poll. To save the figure, give a folder as the argument."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br

PARTIES = ["Blue", "Green", "Red"]
SUPPORT = {
    "East": [0.44, 0.18, 0.38],
    "North": [0.35, 0.20, 0.45],
    "South": [0.50, 0.15, 0.35],
    "West": [0.42, 0.22, 0.36],
}
rng = np.random.default_rng(2)


def simulated_wave(size: int) -> pd.DataFrame:
    """Return one row for each respondent."""
    regions = rng.choice(list(SUPPORT), size, p=[0.4, 0.3, 0.25, 0.05])
    votes = [rng.choice(PARTIES, p=SUPPORT[region]) for region in regions]
    return pd.DataFrame({"region": regions, "vote": votes, "weight": rng.lognormal(0, 0.5, size)})


first, second = simulated_wave(1_000), simulated_wave(800)
results = br.DirichletMultinomial("vote", weights="weight").fit(first)
print(results.summary())

print("\nBlue's lead over Red (simulated data):")
print(results.contrast("Blue", "Red"))
print("\nThe probability of being first:")
print(results.ranks()["prob_top"].round(3).to_string())

print("\nShares by region. The small West borrows from the others:")
regions = br.DirichletMultinomial("vote", weights="weight", group="region", pooling="partial").fit(first)
print(regions.groups.params.unstack().round(3))

print("\nThe lead after the second wave:")
lead = results.update(second).contrast("Blue", "Red")
print(lead)
print(f"P(Blue is ahead) = {lead.sf(0).item():.3f}")

for folder in sys.argv[1:]:
    regions.plot().figure.savefig(Path(folder, "poll_regions.png"))
