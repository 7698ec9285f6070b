"""From deaths by county and age to published rates. The data are simulated.

To save the figures, give a folder.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br

RATES = {"under 45": 2, "45 to 64": 12, "65 and over": 40}
STANDARD = {"under 45": 0.65, "45 to 64": 0.22, "65 and over": 0.13}


def simulated_register(rng: np.random.Generator) -> pd.DataFrame:
    """Return the deaths and people of 400 counties, by age."""
    people = (rng.lognormal(11, 1.2, (400, 1)) * rng.dirichlet([30, 12, 8], 400)).round()
    deaths = rng.poisson(people * list(RATES.values()) * rng.gamma(12, 1 / 12, (400, 1)) / 100_000)
    cells = pd.MultiIndex.from_product(
        [[f"County {i:03}" for i in range(400)], RATES], names=["county", "age"]
    )
    return pd.DataFrame({"people": people.ravel(), "deaths": deaths.ravel()}, cells).reset_index()


register = simulated_register(np.random.default_rng(1))
columns = {"exposure": "people", "per": 100_000}

results = br.PoissonGamma("deaths", group="county", pooling="partial", **columns).fit(register)
print(results.summary(max_rows=4))

print("\nThe highest crude rates (simulated) are those of small counties, and are shrunk the most:")
rates = results.groups
table = rates.summary_frame().assign(shrinkage=results.shrinkage, above_15=rates.sf(15))
print(table.nlargest(5, "raw").round(2))

print("\nThe ratio of the highest rate to the lowest, also under a prior that expects counties to be alike:")
high, low = rates.params.idxmax(), rates.params.idxmin()
alike = br.priors.MeanSpread(spread=br.priors.HalfNormal(scale=0.1))
print(results.sensitivity(lambda fit: fit.groups.contrast(high, low, kind="ratio"), alike=alike).round(2))

print("\nNext year's deaths in those two counties:")
print(results.predictive(pd.DataFrame({"county": [high, low], "people": 250_000}, index=[high, low])))

print("\nDirectly age-standardised rates, as the first lines of the published file:")
cells = br.PoissonGamma("deaths", group=["county", "age"], **columns).fit(register).groups
standardised = cells.average(STANDARD, by="county")
print(*standardised.summary(digits=3).as_csv().splitlines()[:4], sep="\n")

figures = {"county_caterpillar": results.plot("caterpillar"), "county_shrinkage": results.plot("shrinkage")}

for folder in sys.argv[1:]:
    for name, ax in figures.items():
        ax.figure.savefig(Path(folder, f"{name}.png"), dpi=80)
