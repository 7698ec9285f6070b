"""From an unrepresentative poll and a census to estimates by region. Both are simulated.

To save the figure, give a folder.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesreg as br


def simulated_country(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a census with each cell's true support, and a poll that graduates and the old answer more."""
    levels = [[f"Region {i:02}" for i in range(1, 13)], ["18-29", "30-49", "50-64", "65+"], ["no", "yes"]]
    cells = pd.MultiIndex.from_product(levels, names=["region", "age", "degree"])
    region, age, degree = cells.codes
    census = cells.to_frame(index=False).assign(
        adults=(rng.lognormal(11, 0.6, 12)[region] * rng.uniform(0.7, 1.3, 96) / (1 + degree)).round(),
        truth=expit(-0.2 - 0.15 * age + 0.9 * degree + rng.normal(0, 0.35, 12)[region]),
    )
    poll = census.sample(
        1_500, replace=True, weights=census["adults"] * (2 + age) * 5**degree, random_state=rng
    )
    return census, poll[cells.names].assign(yes=rng.random(1_500) < poll["truth"]).reset_index(drop=True)


census, poll = simulated_country(np.random.default_rng(5))
results = br.BayesGLM("yes ~ degree + (1 | age) + (1 | region)", family="binomial").fit(poll)
print(results.summary())

cells = results.get_prediction(census)
print(f"\nThe raw poll (simulated) says {poll['yes'].mean():.3f}.")
print(f"The simulated truth is {np.average(census['truth'], weights=census['adults']):.3f}. Post-stratified:")
print(cells.average("adults"))

print("\nBy region, with the probability of a majority:")
regions = cells.average("adults", by="region")
print(regions.summary_frame().assign(majority=regions.sf(0.5)).round(3))

ax = regions.plot(label="Post-stratified", order="-estimate", reference=0.5, quantity="Support")
br.HierBetaBinomial("yes", group="region", pooling="none").fit(poll).select(*regions.index).plot(
    ax=ax, label="The poll alone"
)
figures = {"poststratified_regions": ax}

for folder in sys.argv[1:]:
    for name, ax in figures.items():
        ax.figure.savefig(Path(folder, f"{name}.png"), dpi=80)
