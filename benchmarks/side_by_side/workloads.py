"""The comparisons: each one's data, its two sides and its goal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg import datasets
from benchmarks import mixed_models, simulated
from benchmarks.side_by_side.sides import Side

_LEAST_ROWS = 2_000
_MILLION = 1_000_000
#: In posterior sds. A mode under Laplace's approximation, with no prior, is only so near the posterior mean.
_POINT_ESTIMATE = 1.5


@dataclass(frozen=True)
class Workload:
    """A comparison. ``goal`` is the least ratio of the peer's time to ours.

    ``data`` takes ``size`` and a generator, or nothing if there is no size. ``tolerance`` and
    ``same_prior`` are as in `agreement.disagreements`. The point estimates ``beside`` the peer have no goal.
    """

    name: str
    title: str
    data: Callable[..., pd.DataFrame]
    size: int | None
    ours: Side
    peer: Side
    goal: float | None
    most_bytes: float = np.inf
    may_compile: bool = True
    tolerance: float = 1e-4
    same_prior: bool = True
    beside: tuple[Side, ...] = ()

    def rows(self) -> list[Workload]:
        others = (replace(self, peer=peer, goal=None, tolerance=_POINT_ESTIMATE) for peer in self.beside)
        return [self, *others]

    def shrunk(self, factor: int) -> Workload:
        return replace(self, size=self.size and min(self.size, max(self.size // factor, _LEAST_ROWS)))

    def table(self, seed: int) -> pd.DataFrame:
        return self.data(self.size, np.random.default_rng(seed)) if self.size else self.data()


def _ours(job: str, **options: Any) -> Side:
    return Side("bayesreg", f"ours:{job}", options, least_runs=4)


def _nutpie(job: str) -> Side:
    """The chains take every core, which leaves none for more BLAS threads."""
    return Side(
        "nutpie", f"peers.with_nutpie:{job}", {}, "pymc/bin/python", ("nutpie", "pymc"), ("one thread",)
    )


def _mixed_nutpie(job: str, draws: int = 4_000, **model: Any) -> Side:
    name = f"{'Bambi' if job == 'intercepts' else 'PyMC'} with nutpie"
    options, packages = model | {"draws": draws}, ("bambi", "nutpie", "pymc")
    return replace(_nutpie(""), name=name, job=f"peers.with_bambi:{job}", options=options, packages=packages)


def _in_r(package: str, **model: Any) -> Side:
    name, options = f"{package}, point estimate alone", model | {"package": package}
    return Side(name, "peers.with_r:mixed_model", options, "r/bin/Rscript", (), ("one thread",))


def _numpyro(family: str) -> Side:
    job, packages = "peers.with_numpyro:regression", ("numpyro", "jax")
    return Side("NumPyro NUTS", job, {"family": family}, "numpyro/bin/python", packages)


def _direct(name: str, job: str, **options: Any) -> Side:
    return Side(name, f"peers.direct:{job}", options)


_EITHER = ("default", "one thread")
_NUMPYRO = _numpyro("binomial")
_GLUM = Side("glum", "peers.direct:laplace", {}, "glum/bin/python", ("glum",), _EITHER, least_runs=3)
_GAMMA, _BETA = {"shape": 3, "rate": 5}, {"a": 2.4, "b": 14.3}
_CONJUGATE = Side(
    "conjugate-models", "peers.direct:fixed_rates", _GAMMA, "conjugate/bin/python", ("conjugate-models",)
)


def _bioassay() -> pd.DataFrame:
    return datasets.bioassay().rename(columns={"dose": "x", "deaths": "y", "animals": "n"})


def _rats() -> pd.DataFrame:
    return datasets.rat_tumors().rename(columns={"tumors": "y", "rats": "n"})[["y", "n"]]


def _schools() -> pd.DataFrame:
    return datasets.eight_schools()[["effect", "se"]]


def _logits() -> Iterator[Workload]:
    ours = _ours("logit")
    for rows, columns, goal in (100_000, 20, 100), (3_000, 5, 30), (1_000, 25, 20), (200, 50, 10):
        data = partial(simulated.logit, predictors=columns)
        yield Workload(
            f"logit-{rows}x{columns}", f"Logit {{:,}} x {columns}", data, rows, ours, _NUMPYRO, goal
        )
    yield Workload("logit-bioassay", "Bioassay", _bioassay, None, ours, _NUMPYRO, 4)
    data, laplace = partial(simulated.logit, predictors=20), _ours("logit", method="laplace")
    # glum puts no prior on the intercept, and stops at a looser gradient.
    yield Workload(
        "logit-laplace", "Logit {:,} x 20, Laplace", data, _MILLION, laplace, _GLUM, 2, tolerance=0.05
    )
    data, title = (
        partial(simulated.logit, predictors=5, groups=100),
        "Random-intercept logit, {:,} rows, 100 groups",
    )
    model = {"family": "binomial", "terms": ["(1 | g)"]}
    sides = _ours("glm", **model), _mixed_nutpie("intercepts", **model)
    yield Workload("logit-intercepts", title, data, 5_000, *sides, 50)


def _counts() -> Iterator[Workload]:
    for family, title, cv in ("poisson", "Poisson", 0), ("negative-binomial", "Negative binomial", 0.7):
        data, sides = (
            partial(mixed_models.events, cv=cv),
            (_ours("glm", family=family, terms=[]), _numpyro(family)),
        )
        yield Workload(f"counts-{family}", title + " {:,} x 20", data, 100_000, *sides, 100)


#: Each shape's title, nutpie's job and its first run's draws, the goal, and the packages in R that fit it.
_BOTH = ("lme4", "glmmTMB")
_MIXED = {
    "herds": ("Binomial, {:,} rows, 15 groups", "intercepts", 4_000, 10, _BOTH),
    "growth": ("Normal, {:,} rows, correlated slopes", "correlated_slopes", 4_000, 10, _BOTH),
    "sites": ("Negative binomial, {:,} rows, 23 groups", "intercepts", 4_000, 30, ("glmmTMB",)),
    "patients": ("Binary, {:,} rows, 294 groups, tau 4", "intercepts", 4_000, 20, _BOTH),
    "districts": ("Binary, {:,} rows, correlated slopes", "correlated_slopes", 4_000, 50, _BOTH),
    "broods": ("Poisson, {:,} rows, three nested levels", "intercepts", 4_000, 60, _BOTH),
    "items": ("Binary, {:,} rows, people crossed with 24 items", "intercepts", 3_000, 200, _BOTH),
    "poll": ("A poll of {:,}, with five factors", "intercepts", 2_000, 500, _BOTH),
    "counties": ("BYM2, {:,} areas", "bym2", 2_000, 50, ()),
}


def _mixed() -> Iterator[Workload]:
    for name, (simulate, size, family, terms) in mixed_models.SHAPES.items():
        model = {"family": family, "terms": terms}
        if name in _MIXED:
            title, job, draws, goal, packages = _MIXED[name]
            peer, beside = _mixed_nutpie(job, draws, **model), tuple(_in_r(one, **model) for one in packages)
            yield Workload(
                f"mixed-{name}", title, simulate, size, _ours("glm", **model), peer, goal, beside=beside
            )
        else:  # past a sampler's reach; with so many rows, lmer's estimates are near the posterior means
            sides = replace(_ours("glm", **model), least_runs=2), _in_r("lme4", **model)
            yield Workload(
                f"mixed-{name}", "Normal, {:,} rows, crossed", simulate, size, *sides, 1 / 3, tolerance=0.3
            )


def _hierarchies() -> Iterator[Workload]:
    ours, peer, data = _ours("beta_binomial"), _nutpie("beta_binomial"), simulated.proportions
    title = "Beta-binomial, {:,} groups"
    yield Workload("beta-binomial-rats", title.format(71), _rats, None, ours, peer, 10)
    yield Workload("beta-binomial-10000", title, data, 10_000, ours, peer, 200)
    # The peer finds a maximum, which is near the posterior mean and not at it.
    peer = _direct("SciPy L-BFGS-B, point estimate alone", "beta_binomial_maximum")
    yield Workload("beta-binomial-million", title, data, _MILLION, ours, peer, 20, tolerance=0.1)
    ours, peer = _ours("normal"), _nutpie("normal")
    yield Workload("normal-schools", "Eight schools", _schools, None, ours, peer, 30)
    yield Workload(
        "normal-100000", "Hierarchical normal, {:,} groups", simulated.estimates, 100_000, ours, peer, 100
    )


def _normal_means() -> Iterator[Workload]:
    for prior, title, package, goal, tolerance in (
        ("scale-mixture", "scale mixture (mean, sd, lfsr)", "ashr", 50, 0.01),
        ("npmle", "NPMLE (mean, sd)", "mixsqp", 20, 0.02),
    ):
        peer = Side(
            package, "peers.with_r:normal_means", {"package": package}, "r/bin/Rscript", (), _EITHER, True
        )
        sides = _ours("normal_means", prior=prior), peer
        # bayesreg has one more sd than ashr, and finer atoms than mixsqp. The standard errors are about 1.
        limits = {"most_bytes": 0.5e9, "tolerance": tolerance, "same_prior": False}
        title = "Normal means, {:,}, " + title
        yield Workload(f"means-{prior}", title, simulated.sparse_estimates, _MILLION, *sides, goal, **limits)


def _closed_forms() -> Iterator[Workload]:
    sides = _ours("fixed_rates", **_GAMMA), _CONJUGATE
    yield Workload("fixed-rates", "{:,} Poisson rates, fixed prior", simulated.rates, _MILLION, *sides, 10)
    sides = _ours("fixed_proportions", **_BETA), _direct("SciPy betaincinv", "fixed_proportions", **_BETA)
    data = partial(simulated.proportions, most_trials=1_000)
    yield Workload("fixed-proportions", "{:,} proportions, fixed prior", data, _MILLION, *sides, 4)
    sides = _ours("dirichlet", size=_MILLION), _direct("NumPy", "dirichlet", size=_MILLION)
    yield Workload("dirichlet-draws", "1,000,000 Dirichlet draws", datasets.poll, None, *sides, 1.5)


#: Each estimator's arguments, its data set, and whether the fit is a closed form.
_FIRST_FITS = {
    "PoissonGamma": ("'deaths', exposure='people'", "asthma", True),
    "DirichletMultinomial": ("['clinton', 'trump', 'other']", "poll", True),
    "HierBetaBinomial": ("'tumors', trials='rats'", "rat_tumors", False),
    "BayesLogit": ("'deaths ~ dose', trials='animals'", "bioassay", False),
    "BayesGLM": ("'tumors ~ rats + (1 | experiment)', family='poisson'", "rat_tumors", False),
    "HierNormal": ("'effect', se='se'", "eight_schools", False),
    "EmpiricalBayesNormal": ("'effect', se='se'", "eight_schools", False),
}
_STATSMODELS_SCRIPT = """
import pandas as pd, statsmodels.api as sm
data = pd.DataFrame({'dose': [-0.86, -0.3, -0.05, 0.73], 'deaths': [0, 1, 3, 5], 'alive': [5, 4, 2, 0]})
print(sm.GLM.from_formula('deaths + alive ~ dose', data, family=sm.families.Binomial()).fit().summary())
"""
_NUTPIE_SCRIPT = f"""
import pandas as pd
from benchmarks.side_by_side.peers.with_nutpie import normal
print(normal(pd.DataFrame({_schools().to_dict("list")}))().tables)
"""
_BAMBI_SCRIPT = f"""
import pandas as pd
from benchmarks.side_by_side.peers.with_bambi import intercepts
rats = pd.DataFrame({_rats().rename(columns={"n": "x"}).to_dict("list")}).assign(g=range(71))
print(intercepts(rats, "poisson", ["(1 | g)"], draws=200)().tables)
"""


def _start_ups() -> Iterator[Workload]:
    job = "jobs:new_process"
    statsmodels = Side(
        "statsmodels", job, {"script": _STATSMODELS_SCRIPT}, None, ("statsmodels",), _EITHER, False, 4
    )
    nutpie = replace(_nutpie(""), job=job, options={"script": _NUTPIE_SCRIPT, "empty_cache": True})
    bambi = replace(nutpie, name="Bambi with nutpie", options=nutpie.options | {"script": _BAMBI_SCRIPT})
    for name, title, usual, empty in (
        ("start", "New process to summary", statsmodels, False),
        ("first", "First ever use", nutpie, True),
    ):
        for estimator, (arguments, data, closed) in _FIRST_FITS.items():
            peer = bambi if empty and estimator == "BayesGLM" else usual
            fit = f"br.{estimator}({arguments}).fit(br.datasets.{data}())"
            script = f"import bayesreg as br; print({fit}.summary())"
            ours = Side("bayesreg", job, {"script": script, "empty_cache": empty}, least_runs=peer.least_runs)
            labels = f"{name}-{estimator}", f"{title}, {estimator}"
            yield Workload(*labels, pd.DataFrame, None, ours, peer, 1, may_compile=not closed)


WORKLOADS = [
    *_logits(),
    *_counts(),
    *_mixed(),
    *_hierarchies(),
    *_normal_means(),
    *_closed_forms(),
    *_start_ups(),
]
