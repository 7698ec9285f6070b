"""From cases and expected cases to a smoothed map. The data and the map are simulated.

To save the figure, give a folder.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colors, pyplot

import bayesreg as br


def simulated_country(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return 12 by 12 square districts with one area of high risk, and the pairs that share a side."""
    north, east = np.divmod(np.arange(144), 12)
    risk = np.exp(0.9 * np.exp(-((north - 8) ** 2 + (east - 3) ** 2) / 10) - 0.2 + rng.normal(0, 0.05, 144))
    expected = rng.lognormal(2, 0.7, 144).round(1)
    districts = pd.DataFrame({"district": [f"D{i:03}" for i in range(144)], "north": north, "east": east})
    pairs = np.argwhere(abs(north - north[:, None]) + abs(east - east[:, None]) == 1)
    borders = pd.DataFrame(districts["district"].to_numpy()[pairs], columns=["district", "neighbour"])
    return districts.assign(expected=expected, cases=rng.poisson(expected * risk)), borders


districts, borders = simulated_country(np.random.default_rng(7))
model = br.BayesGLM("cases ~ spatial(district)", family="poisson", exposure="expected", neighbors=borders)
results = model.fit(districts)
print(results.summary(max_rows=4))

districts = districts.set_index("district")
risks = results.get_prediction(districts)
alone = br.PoissonGamma("cases", exposure="expected", pooling="none").fit(districts)
atlas = districts.assign(
    crude=alone.summary_frame()["raw"],
    smoothed=risks.params,
    raised=risks.sf(1),
    flagged=risks.discoveries(1),
)
print(f"\n{atlas['flagged'].sum()} simulated districts have a raised risk, at a false discovery rate of 5%:")
print(atlas.nlargest(5, "smoothed").round(2))

# Real districts would be drawn from their shapes, by joining the atlas to a GeoDataFrame.
ratios, chances = {"cmap": "RdBu_r", "norm": colors.LogNorm(1 / 3, 3, clip=True)}, {"cmap": "Greys"}
figure, panels = pyplot.subplots(1, 3, figsize=(9, 4), layout="compressed")
titles = {"crude": "Cases / expected", "smoothed": "Smoothed relative risk", "raised": "P(relative risk > 1)"}
for ax, (column, title), style in zip(panels, titles.items(), [ratios, ratios, chances], strict=True):
    grid = atlas.pivot(index="north", columns="east", values=column).clip(lower=0.01)
    image = ax.imshow(grid, origin="lower", **style)
    ax.set(title=title, xticks=[], yticks=[])
    figure.colorbar(
        image, location="bottom", shrink=0.8, format="%g", ticks=[0.1, 0.5, 1, 2]
    ).minorticks_off()
figures = {"disease_map": panels[0]}

for folder in sys.argv[1:]:
    for name, ax in figures.items():
        ax.figure.savefig(Path(folder, f"{name}.png"), dpi=80)
