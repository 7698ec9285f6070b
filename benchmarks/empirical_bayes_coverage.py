"""Print the coverage and width of EmpiricalBayesNormal's 95% intervals, on simulated data.

Usage: python benchmarks/empirical_bayes_coverage.py [replicates]
"""

import sys
import warnings

import numpy as np
import pandas as pd

import bayesreg as br

UNITS = (5, 8, 15, 30, 100, 1000)
TAUS = (0, 0.25, 0.5, 1, 2, 3)
MODELS = {
    "default": br.EmpiricalBayesNormal("y", se="se"),
    "plug-in": br.EmpiricalBayesNormal("y", se="se", adjust=False),
}


def study(units, tau, replicates):
    """Return each model's coverage, its Monte Carlo error, and its mean width over the raw interval's."""
    rng, found = np.random.default_rng([units, round(100 * tau)]), {name: [] for name in MODELS}
    for _ in range(replicates):
        theta, se = rng.normal(0, tau, units), rng.uniform(0.7, 1.4, units)
        data = pd.DataFrame({"y": rng.normal(theta, se), "se": se})
        for name, model in MODELS.items():
            lower, upper = model.fit(data).groups.conf_int().to_numpy().T
            found[name].append(
                [np.mean((lower < theta) & (theta < upper)), np.mean((upper - lower) / (3.92 * se))]
            )
    return {
        name: (np.mean(rows, axis=0)[0], np.std(rows, axis=0)[0] / replicates**0.5, np.mean(rows, axis=0)[1])
        for name, rows in found.items()
    }


def main(replicates):
    warnings.filterwarnings("ignore", "tau is estimated as 0", br.AccuracyWarning)
    results = {(units, tau): study(units, tau, replicates) for units in UNITS for tau in TAUS}
    for name in MODELS:
        print(f"\n| {name}: units | " + " | ".join(f"tau {tau}" for tau in TAUS) + " |")
        print("|---" * (1 + len(TAUS)) + "|")
        for units in UNITS:
            cells = (results[units, tau][name] for tau in TAUS)
            print(f"| {units:,} | " + " | ".join(f"{cell[0]:.1%} ({cell[2]:.2f})" for cell in cells) + " |")
        coverage, error, _ = np.transpose([setting[name] for setting in results.values()])
        print(f"\nMean {coverage.mean():.1%}, least {coverage.min():.1%}, largest MC error {error.max():.1%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
