"""Small tables to try the estimators on. Each call returns a new DataFrame.

Examples
--------
>>> import bayesreg as br
>>> br.datasets.asthma()
   deaths  people
0       3  200000
"""

import numpy as np
import pandas as pd

__all__ = [
    "asthma",
    "bcg",
    "bioassay",
    "eight_schools",
    "poll",
    "rat_tumors",
    "simulated_iq",
    "simulated_mice",
]

# Tumours, rats, and how many experiments had that result.
_RAT_EXPERIMENTS = """
    0/20/7 0/19/4 0/18/2 0/17/1 1/20/4 1/19/2 1/18/2 2/25/1 2/24/1 2/23/1 2/20/6 1/10/1 5/49/1 2/19/1
    5/46/1 3/27/1 2/17/1 7/49/1 7/47/1 3/20/2 2/13/1 9/48/1 10/50/1 4/20/7 10/48/1 4/19/3 5/22/1 11/46/1
    12/49/1 5/20/2 6/23/1 5/19/1 6/22/1 6/20/3 16/52/1 15/46/1 15/47/1 9/24/1 4/14/1
"""
_BCG_TRIALS = [
    ("Aronson 1948", 4, 123, 11, 139, 44, "random"),
    ("Ferguson & Simes 1949", 6, 306, 29, 303, 55, "random"),
    ("Rosenthal et al 1960", 3, 231, 11, 220, 42, "random"),
    ("Hart & Sutherland 1977", 62, 13598, 248, 12867, 52, "random"),
    ("Frimodt-Moller et al 1973", 33, 5069, 47, 5808, 13, "alternate"),
    ("Stein & Aronson 1953", 180, 1541, 372, 1451, 44, "alternate"),
    ("Vandiviere et al 1973", 8, 2545, 10, 629, 19, "random"),
    ("TPT Madras 1980", 505, 88391, 499, 88391, 13, "random"),
    ("Coetzee & Berjak 1968", 29, 7499, 45, 7277, 27, "random"),
    ("Rosenthal et al 1961", 17, 1716, 65, 1665, 42, "systematic"),
    ("Comstock et al 1974", 186, 50634, 141, 27338, 18, "systematic"),
    ("Comstock & Webster 1969", 5, 2498, 3, 2341, 33, "systematic"),
    ("Comstock et al 1976", 27, 16913, 29, 17854, 33, "systematic"),
]


def asthma() -> pd.DataFrame:
    """Return one year's asthma ``deaths`` among a city's ``people``.

    An idealised example from Gelman et al. (2014), Bayesian Data Analysis, 3rd edition, section 2.6.
    """
    return pd.DataFrame({"deaths": [3], "people": [200_000]})


def poll() -> pd.DataFrame:
    """Return a September 2016 poll of 911 likely US voters: ``clinton``, ``trump`` and ``other``."""
    return pd.DataFrame({"clinton": [392], "trump": [364], "other": [155]})


def bioassay() -> pd.DataFrame:
    """Return ``deaths`` among ``animals`` at four levels of ``dose`` (log g/ml).

    From Racine et al. (1986), as in Gelman et al. (2014), Bayesian Data Analysis, 3rd edition, table 3.1.
    """
    return pd.DataFrame({"dose": [-0.86, -0.30, -0.05, 0.73], "animals": 5, "deaths": [0, 1, 3, 5]})


def eight_schools() -> pd.DataFrame:
    """Return the estimated ``effect`` of coaching on test scores, and its ``se``, by ``school``.

    From Rubin (1981), Estimation in parallel randomized experiments, Journal of Educational Statistics 6.
    """
    effects, errors = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
    return pd.DataFrame({"school": list("ABCDEFGH"), "effect": effects, "se": errors})


def bcg() -> pd.DataFrame:
    """Return 13 trials of the BCG vaccine: ``cases`` of tuberculosis among the ``vaccinated``, and so on.

    The others are ``control_cases`` among ``controls``, the site's absolute ``latitude``, and the method of
    ``allocation``. From Colditz et al. (1994), Efficacy of BCG vaccine in the prevention of tuberculosis,
    JAMA 271.
    """
    columns = ["trial", "cases", "vaccinated", "control_cases", "controls", "latitude", "allocation"]
    return pd.DataFrame(_BCG_TRIALS, columns=columns)


def rat_tumors() -> pd.DataFrame:
    """Return ``tumors`` among control ``rats`` in 71 experiments.

    From Tarone (1982), The use of historical control information in testing for a trend in
    proportions, Biometrics 38.
    """
    tumors, rats, times = np.array([entry.split("/") for entry in _RAT_EXPERIMENTS.split()], dtype=np.int64).T
    return pd.DataFrame(
        {"experiment": range(1, 72), "tumors": tumors.repeat(times), "rats": rats.repeat(times)}
    )


def simulated_mice() -> pd.DataFrame:
    """Return simulated counts of ``sick`` ``mice`` by ``strain``: 92 of 356, in 50 strains.

    The strains' risks are drawn from Beta(1, 3), and the counts conditioned on those totals.
    """
    rng = np.random.default_rng(1)
    mice = 2 + rng.multinomial(356 - 2 * 50, np.full(50, 1 / 50))
    while (sick := rng.binomial(mice, rng.beta(1, 3, 50))).sum() != 92:
        pass
    return pd.DataFrame({"strain": range(1, 51), "sick": sick, "mice": mice})


def simulated_iq() -> pd.DataFrame:
    """Return simulated ``iq`` scores, one to four for each ``person`` of 20.

    True scores are drawn from Normal(108, 15), and each test adds an error of sd 8.
    """
    rng = np.random.default_rng(2)
    person = np.repeat(np.arange(20), rng.integers(1, 5, 20))
    return pd.DataFrame({"person": person + 1, "iq": rng.normal(rng.normal(108, 15, 20)[person], 8).round()})
