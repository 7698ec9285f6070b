"""Death rates of 400 simulated counties. To save the figures, give a folder as the argument."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br
from bayesreg import priors

rng = np.random.default_rng(1)
counties = pd.DataFrame({"fips": [f"{1001 + 2 * i:05}" for i in range(400)]})
counties["people"] = rng.lognormal(10.5, 1.3, 400).round()
counties["deaths"] = rng.poisson(counties["people"] * rng.gamma(8, 10 / 8, 400) / 100_000)

model = br.PoissonGamma("deaths", exposure="people", per=100_000, group="fips", pooling="partial")
results = model.fit(counties)
rates = results.groups
print(results.summary(max_rows=6))

print("\nThe highest crude rates (simulated) are those of small counties, and are shrunk the most:")
table = rates.summary_frame().assign(shrinkage=results.shrinkage, above_15=rates.sf(15))
joined = counties.join(table[["raw", "mean", "lower", "upper", "shrinkage", "above_15"]], on="fips")
print(joined.nlargest(5, "raw").round(2).to_string(index=False))

print("\nThe counties likeliest to be above the benchmark of 15 deaths per 100,000:")
print(joined.nlargest(5, "above_15").round(2).to_string(index=False))

print("\nThe ratio of the highest rate to the lowest:")
high, low = rates.params.idxmax(), rates.params.idxmin()
print(rates.contrast(high, low, kind="ratio"))

print("\nThe same under a prior that expects counties to be much alike:")
alike = priors.MeanSpread(spread=priors.HalfNormal(scale=0.1))
print(results.sensitivity(lambda fit: fit.groups.contrast(high, low, kind="ratio"), alike=alike).round(2))

print("\nNext year's deaths in those two counties, with 2% more people:")
next_year = counties.set_index("fips").loc[[high, low], ["people"]] * 1.02
print(results.predictive(next_year))

for folder in sys.argv[1:]:
    for kind in ("shrinkage", "funnel"):
        results.plot(kind).figure.savefig(Path(folder, f"county_{kind}.png"))
