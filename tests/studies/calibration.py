"""Simulation-based calibration (Talts et al. 2018). Run this file for the whole study, as a table."""

import argparse
import sys
import warnings
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from scipy import special, stats

from tests.studies import calibration_cases, calibration_glm
from tests.studies.calibration_cases import Replicate

CASES = calibration_cases.CASES | calibration_glm.CASES
#: The chance that a study of correct posteriors fails, over all its tests together.
FALSE_ALARM = 0.01


def uniformity(ranks):
    """Return a p-value from three exact tests: for a shift, a wrong width, and any other shape."""
    # A true value beyond all of a sampler's draws has a rank of 0 or 1, which is no proof of an error.
    scores, count = special.ndtri(np.clip(ranks, 1e-4, 1 - 1e-4)), len(ranks)
    shift = 2 * special.ndtr(-abs(scores.sum()) / np.sqrt(count))
    width = 2 * min(special.chdtr(count, scores @ scores), special.chdtrc(count, scores @ scores))
    return min(1.0, 3 * np.nan_to_num([shift, width, stats.kstest(ranks, "uniform").pvalue]).min())


@dataclass
class Study:
    """The ranks of one case's quantities, the routes taken, and each warning or error by replicate."""

    ranks: dict = field(default_factory=lambda: defaultdict(list))
    routes: Counter = field(default_factory=Counter)
    troubles: list = field(default_factory=list)

    @property
    def p_value(self):
        """The least over the quantities, with Bonferroni's correction for their number."""
        return min(1.0, len(self.ranks) * min(map(uniformity, self.ranks.values()), default=0))

    @property
    def coverage(self):
        """The share of all the true values that lie in their central 95% intervals."""
        return np.mean([abs(rank - 0.5) < 0.475 for ranks in self.ranks.values() for rank in ranks])

    @property
    def calibrated(self):
        return self.p_value > FALSE_ALARM / len(CASES)


def calibrate(case, replicates, seed=0, replicate=Replicate):
    """Run a case. A replicate that warns keeps its ranks, and one that raises is counted."""
    study = Study()
    for number in range(replicates):
        run = replicate(np.random.default_rng([seed, zlib.crc32(case.__name__.encode()), number]))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                for name, rank in case(run):
                    study.ranks[name].append(rank)
            except Exception as error:
                study.troubles.append((number, repr(error)))
        study.troubles += [(number, repr(warning.message)) for warning in caught]
        study.routes[run.route] += 1
    return study


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    options, passed = parser.parse_args(), True
    print("| Case | Route | Quantities | In 95% interval | p | Warnings and errors |\n" + "|---" * 6 + "|")
    for case in (case for case in CASES if options.only in case.__name__):
        study = calibrate(case, options.replicates, options.seed)
        routes = ", ".join(
            route if count == options.replicates else f"{route} ({count})"
            for route, count in study.routes.most_common()
        )
        cells = case.__name__, routes, len(study.ranks), f"{study.coverage:.1%}", f"{study.p_value:.2g}"
        print("|", " | ".join(map(str, [*cells, len(study.troubles)])), "|", flush=True)
        for number, trouble in study.troubles:
            print(f"{case.__name__}, replicate {number}: {trouble}", file=sys.stderr)
        passed &= study.calibrated and not study.troubles
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
