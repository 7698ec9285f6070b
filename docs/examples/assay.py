"""From a simulated assay with controls to doses and relative potency. To save the figures, give a folder."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br


def simulated_assay(rng: np.random.Generator) -> pd.DataFrame:
    """Return the dead among 60 larvae at each dose of three compounds. Of controls, 6% die."""
    ld50 = {"Standard": 30, "Compound A": 9, "Compound B": 75}
    cells = pd.MultiIndex.from_product([ld50, [0, 1, 3, 10, 30, 100, 300]], names=["compound", "dose"])
    assay = cells.to_frame(index=False).assign(larvae=60)
    odds = (assay["dose"] / assay["compound"].map(ld50)) ** 1.6
    return assay.assign(dead=rng.binomial(60, 0.06 + 0.94 * odds / (1 + odds)))


assay = simulated_assay(np.random.default_rng(3))
results = br.BayesLogit("dead ~ log(dose) + compound", trials="larvae", background=True).fit(assay)
print(results.summary())
print(results.check())

print("\nThe LD50 and LD90 of each compound (simulated data), in mg/l:")
print(results.effective_dose([0.5, 0.9], dose="dose", by="compound"))

print("\nThe potency of Compound A relative to the standard:")
ld50 = results.effective_dose(0.5, dose="dose", by="compound")
print(ld50.contrast("Standard", "Compound A", kind="ratio").summary(digits=3))

figures = {
    "assay_curves": results.plot("curve", by="compound", quantity="Mortality"),
    "assay_doses": ld50.plot(order="estimate", quantity="LD50 (mg/l)"),
    "assay_residuals": results.plot("residuals"),
}
figures["assay_curves"].set_xlabel("Dose (mg/l)")

for folder in sys.argv[1:]:
    for name, ax in figures.items():
        ax.figure.savefig(Path(folder, f"{name}.png"), dpi=80)
