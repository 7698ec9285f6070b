"""From simulated published polls to an average and house effects. To save the figures, give a folder."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br


def simulated_polls(rng: np.random.Generator) -> pd.DataFrame:
    """Return 70 polls by five pollsters, each with its own lean, as support drifts over 30 weeks."""
    week, house, size = rng.integers(0, 30, 70), rng.integers(0, 5, 70), rng.integers(500, 2500, 70)
    support = 0.44 + np.cumsum(rng.normal(0, 0.008, 30))[week] + rng.normal(0, 0.015, 5)[house]
    dates = pd.Timestamp("2024-03-04") + pd.to_timedelta(week, unit="W")
    names = [f"Pollster {'ABCDE'[number]}" for number in house]
    return pd.DataFrame(
        {"date": dates, "pollster": names, "asked": size, "blue": rng.binomial(size, support)}
    )


polls = simulated_polls(np.random.default_rng(8))
results = br.BayesGLM("blue ~ walk(date) + (1 | pollster)", family="binomial", trials="asked").fit(polls)
print(results.summary())

print("\nThe average (simulated data), free of house effects: at the last poll, and on election day:")
dates = pd.DataFrame(index=pd.Index([polls["date"].max(), pd.Timestamp("2024-11-04")], name="date"))
print(results.get_prediction(dates, effects=["date"]))

print("\nHouse effects, as odds ratios:")
houses = results.effects("pollster").transform(np.exp)
print(houses)

weeks = pd.date_range("2024-03-04", "2024-11-04", freq="7D")
figures = {
    "poll_average": results.plot("curve", over=weeks, quantity="Support for Blue"),
    "poll_houses": houses.plot(order="estimate"),
}

for folder in sys.argv[1:]:
    for name, ax in figures.items():
        ax.figure.savefig(Path(folder, f"{name}.png"), dpi=80)
