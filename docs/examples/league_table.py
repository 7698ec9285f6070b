"""From patients' records to a league table, and an A/B test. Both are simulated.

To save the figures, give a folder.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesreg as br


def simulated_patients(rng: np.random.Generator) -> pd.DataFrame:
    """Return a row for each operation in 24 hospitals, some of which take more emergencies."""
    hospital = np.repeat(np.arange(24), rng.integers(60, 1200, 24))
    emergency = rng.random(len(hospital)) < rng.beta(3, 7, 24)[hospital]
    died = rng.random(len(hospital)) < expit(-3.1 + 1.1 * emergency + rng.normal(0, 0.25, 24)[hospital])
    names = [f"Hospital {chr(65 + number)}" for number in hospital]
    return pd.DataFrame(
        {"hospital": names, "admission": np.where(emergency, "urgent", "booked"), "died": died}
    )


rng = np.random.default_rng(4)
patients = simulated_patients(rng)

crude = br.HierBetaBinomial("died", group="hospital").fit(patients)
pooled = br.HierBetaBinomial("died", group="hospital", pooling="complete").fit(patients)
print(f"The Bayes factor against one rate for all (simulated data): {br.bayes_factor(crude, pooled):.3g}")

# Each hospital's mortality if it had the admissions of all the hospitals together.
results = br.BayesLogit("died ~ admission", group="hospital").fit(patients)
cells = pd.merge(*(patients[[name]].drop_duplicates() for name in ("hospital", "admission")), how="cross")
adjusted = results.get_prediction(cells).average(patients["admission"].value_counts(), by="hospital")

print("\nThe six worst by risk-adjusted mortality. Rank 1 is the highest:")
ranks = adjusted.ranks(top=3)
league = adjusted.summary_frame()[["median", "lower", "upper"]].assign(
    best_rank=ranks["upper"],
    worst_rank=ranks["lower"],
    in_worst_three=ranks["prob_top"],
    above_7_percent=adjusted.discoveries(0.07, fdr=0.05),
)
print(league.nlargest(6, "median").round(3).to_string())

print("\nA simulated test of three pages. The expected loss is in orders per visitor:")
orders = rng.binomial(4_000, [0.050, 0.060, 0.052])
pages = pd.DataFrame({"visitors": 4_000, "orders": orders}, index=["Page A", "Page B", "Page C"])
test = br.HierBetaBinomial("orders", trials="visitors", pooling="none").fit(pages)
print(pages.join(test.ranks()[["prob_top", "expected_loss"]]).round(5))
print(test.contrast("Page B", "Page A", kind="ratio"))

figures = {
    "league_funnel": crude.plot("funnel", quantity="Mortality"),
    "league_forest": adjusted.plot(order="-estimate", quantity="Risk-adjusted mortality"),
    "league_pages": test.select(*pages.index).plot("posterior", quantity="Orders per visitor"),
}
figures["league_funnel"].set_xlabel("Operations")

for folder in sys.argv[1:]:
    for name, ax in figures.items():
        ax.figure.savefig(Path(folder, f"{name}.png"), dpi=80)
