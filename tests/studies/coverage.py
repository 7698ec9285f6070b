"""How often the default 95% intervals cover a fixed truth. Run this file for the whole study, as a table."""

import argparse
import sys
import time
import warnings
import zlib
from dataclasses import dataclass, field

import numpy as np

from tests.studies import coverage_conjugate, coverage_normal, coverage_regression

SETTINGS = coverage_conjugate.SETTINGS | coverage_normal.SETTINGS | coverage_regression.SETTINGS
#: The least coverage that a default may have.
BAR = 0.87
#: A setting fails if it is this many standard errors below the bar, since so many are tested.
_ERRORS_ALLOWED = 3


@dataclass
class Study:
    """Each replicate's share of intervals that covered, and each warning or error by replicate."""

    shares: list = field(default_factory=list)
    troubles: list = field(default_factory=list)

    @property
    def coverage(self):
        return np.mean(self.shares)

    @property
    def error(self):
        return np.std(self.shares) / np.sqrt(len(self.shares))

    @property
    def passed(self):
        return self.coverage + _ERRORS_ALLOWED * self.error >= BAR


def cover(name, setting, replicates, seed=0):
    """Run a setting. A replicate that warns keeps its intervals, and one that raises has covered nothing."""
    study = Study()
    for number in range(replicates):
        rng = np.random.default_rng([seed, zlib.crc32(name.encode()), number])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                study.shares.append(np.mean(setting(rng)))
            except Exception as error:
                study.shares.append(0.0)
                study.troubles.append((number, repr(error)))
        study.troubles += [(number, repr(warning.message)) for warning in caught]
    return study


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.studies.coverage", description=__doc__)
    parser.add_argument("--replicates", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="run the settings whose names contain this")
    options, passed = parser.parse_args(arguments), True
    print("| Setting | Coverage | Its standard error | Verdict | Warnings and errors | CPU seconds |")
    print("|---" * 6 + "|")
    for name, setting in (SETTINGS | coverage_conjugate.BEYOND_REACH).items():
        if options.only not in name:
            continue
        start = time.process_time()
        study = cover(name, setting, options.replicates, options.seed)
        verdict = "met" if study.coverage >= BAR else "below, within error" if study.passed else "**below**"
        verdict += ", a known limit" * (name not in SETTINGS)
        cells = name.replace("|", r"\|"), f"{study.coverage:.1%}", f"{study.error:.1%}", verdict
        print(
            "|",
            " | ".join([*cells, str(len(study.troubles)), f"{time.process_time() - start:.1f}"]),
            "|",
            flush=True,
        )
        for number, trouble in study.troubles:
            print(f"{name}, replicate {number}: {trouble}", file=sys.stderr)
        passed &= study.passed or name not in SETTINGS
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
