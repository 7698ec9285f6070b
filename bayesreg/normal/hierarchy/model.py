"""The normal hierarchy with its priors, as a density over the unknown sds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.distributions.scales import Scale
from bayesreg.errors import DataError, ImproperError
from bayesreg.normal.hierarchy.rough import RoughSds
from bayesreg.normal.hierarchy.tree import GroupMeans, Tree
from bayesreg.normal.hierarchy.triangles import combine
from bayesreg.priors import Flat, Normal, StudentT, Univariate
from bayesreg.priors.location_scale import Reciprocal
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.special import HALF_LOG_2PI

#: An sd is known, or has a prior, which is restricted to positive values.
type Sd = float | Univariate
type CoefficientPrior = Flat | Normal | StudentT

_MOST_KEPT = 2**23
_MOST_DISTANCE = 1e6


@dataclass(frozen=True)
class _MixingSd(Reciprocal):
    """The distribution of s that makes Normal(0, s) a Student-t: s^2 is scaled inverse chi-squared."""

    df: float
    scale: float

    proper = True

    def log_density(self, x: Floats) -> Floats:
        half, ratio = self.df / 2, (self.scale / x) ** 2
        constant = math.log(2) + half * math.log(half) - float(special.gammaln(half))
        return floats(constant + half * (np.log(ratio) - ratio) - np.log(x))


def _refuse_contradiction(distance: float) -> None:
    """Refuse rows so far from their groups' means that rounding would hide how the likelihood varies."""
    if distance > _MOST_DISTANCE:
        raise DataError(
            f"Rows of one group differ by up to {distance:.1g} times their known error, so they cannot be "
            "measuring one value. Check the unit of se, variance or sigma; or let the rows differ, in "
            "HierNormal, by naming the group in nested_in= in place of group=."
        )


class NormalModel:
    """A `Tree` with priors. Its coordinates are the unknown sds, each mapped to the whole line.

    A Student-t coefficient is a normal one whose sd is unknown, so it adds a coordinate. Those come
    first, then sigma, then the levels' sds from the top down.

    Parameters
    ----------
    tree : Tree
    coefficients : dict
        Each coefficient's prior, by name.
    sigma : float or prior
        The rows' sd, in units of their standard errors: 1 where those are known.
    taus : dict
        Each level's sd by name, the lowest level first. None is the default prior.

    Attributes
    ----------
    unknown, scales : dict
        Each coordinate's prior and `Scale`, by name.
    flat : list of int
        The coefficients whose priors are flat.
    names : list of str
        The parameters: the coefficients, then the unknown taus and sigma.
    scaled : list of str
        The taus that have the default prior, which is scaled by the data.
    reported : list of int
        The coordinates that are parameters, in the order in which they are printed.
    """

    def __init__(
        self,
        tree: Tree,
        coefficients: Mapping[str, CoefficientPrior],
        sigma: Sd,
        taus: Mapping[str, Sd | None],
    ) -> None:
        self.tree, self.coefficients, self.sigma = tree, coefficients, sigma
        self.rough = RoughSds(tree, None if isinstance(sigma, Univariate) else sigma)
        self.flat = [at for at, prior in enumerate(coefficients.values()) if not prior.proper]
        self.scaled = [name for name, tau in taus.items() if tau is None]
        self.taus = taus = {
            name: self._default_tau(name, level) if tau is None else tau
            for level, (name, tau) in enumerate(taus.items())
        }
        if not isinstance(sigma, Univariate) and any(isinstance(tau, Univariate) for tau in taus.values()):
            _refuse_contradiction(abs(tree.within[-1, -1]) / sigma)
        proper = {name: prior for name, prior in coefficients.items() if not isinstance(prior, Flat)}
        self._proper = np.flatnonzero([name in proper for name in coefficients])
        self._prior_means = floats([prior.mean for prior in proper.values()])
        sds: dict[str, Sd] = {
            f"the prior sd of {name}": prior.sd
            if isinstance(prior, Normal)
            else _MixingSd(prior.df, prior.scale)
            for name, prior in proper.items()
        }
        sds |= {"sigma": sigma, **dict(reversed(list(taus.items())))}
        self.unknown = {name: sd for name, sd in sds.items() if isinstance(sd, Univariate)}
        self.scales = {
            name: Scale(max(sd.support[0], 0.0), sd.support[1]) for name, sd in self.unknown.items()
        }
        shown = [name for name in [*taus, "sigma"] if name in self.unknown]
        self.names, self.reported = (
            [*coefficients, *shown],
            [list(self.unknown).index(name) for name in shown],
        )
        self._known = floats([math.nan if isinstance(sd, Univariate) else sd for sd in sds.values()])
        self._free = np.flatnonzero(np.isnan(self._known))
        self._lost = sum(prior.log_positive_mass() for prior in self.unknown.values())

    def _default_tau(self, name: str, level: int) -> StudentT:
        """Return half a t(4), at four times the spread of a level's groups about the regression."""
        count, remedy = (
            len(self.tree.informed[level]),
            "Give tau a number, or a prior such as priors.HalfNormal(scale=...)",
        )
        if count < 2 or self.tree.degrees_of_freedom(level, self.flat) < 1:
            cause = (
                "are no more than the coefficients between groups" if count > 1 else "cannot show a spread"
            )
            raise ImproperError(
                f"There is no default prior on {name}: {count} group(s) with data {cause}. {remedy}."
            )
        if not (spread := self.rough.unexplained(self.flat, level)) > 0:
            raise ImproperError(
                f"The default prior on {name} is scaled by the data, and these show no spread. {remedy}, "
                "and give raw rows a number for sigma."
            )
        return StudentT(df=4, scale=4 * spread)

    def on(self, tree: Tree) -> NormalModel:
        """Return the same priors on other data."""
        return NormalModel(tree, self.coefficients, self.sigma, self.taus)

    def values(self, points: Floats) -> Floats:
        """Return the unknown sds at these coordinates."""
        values = np.empty(points.shape)
        for column, scale in enumerate(self.scales.values()):
            values[:, column] = scale.value(points[:, column])
        return values

    def given(self, values: Floats) -> Given:
        """Return the model given these values of the unknown sds."""
        sds = self._known[None].repeat(len(values), axis=0)
        sds[:, self._free] = values
        count = len(self._proper)
        return Given(self, values, sds[:, :count], sds[:, count], sds[:, :count:-1])

    def at(self, points: Floats) -> Given:
        """Return the model given the sds at these coordinates."""
        return self.given(self.values(points))

    def with_priors(self, factor: Floats, sds: Floats) -> Floats:
        """Add to ``factor`` the coefficients' normal priors, each as one more row of data."""
        rows = np.zeros(factor.shape)
        rows[:, self._proper, self._proper], rows[:, self._proper, -1] = 1 / sds, self._prior_means / sds
        return combine([factor, rows])

    def log_prior(self, values: Floats) -> Floats:
        """Return the log prior density of the unknown sds."""
        pairs = zip(self.unknown.values(), values.T, strict=True)
        return sum((prior.log_density(value) for prior, value in pairs), np.full(len(values), -self._lost))

    def log_density(self, points: Floats) -> Floats:
        """Return the log joint density of the data and the coordinates."""
        values = self.values(points)
        density = self.given(values).log_marginal + self.log_prior(values)
        for scale, coordinate in zip(self.scales.values(), points.T, strict=True):
            density += scale.log_slope(coordinate)
        return density


@dataclass(frozen=True)
class Given:
    """The model given all its sds, at each of several nodes. What remains is normal."""

    model: NormalModel
    values: Floats
    prior_sds: Floats
    sigma: Floats
    taus: Floats

    @cached_property
    def _factored(self) -> tuple[Floats, Floats]:
        factor, constant = self.model.tree.factor(self.sigma, self.taus)
        if not self.prior_sds.size:
            return factor, constant
        constant -= (np.log(self.prior_sds) + HALF_LOG_2PI).sum(axis=1)
        return self.model.with_priors(factor, self.prior_sds), constant

    @property
    def factor(self) -> Floats:
        """The triangular factor of the rows and the coefficients' priors together."""
        return self._factored[0]

    @property
    def log_peak(self) -> Floats:
        """The log density of the data and the coefficients at their best: under flat priors, the profile."""
        return floats(self._factored[1] - self.factor[:, -1, -1] ** 2 / 2)

    @property
    def log_marginal(self) -> Floats:
        """The log density of the data, with the coefficients integrated out: under flat priors, REML's."""
        pivots = np.abs(self.factor.diagonal(0, 1, 2)[:, :-1])
        return floats(self.log_peak + (HALF_LOG_2PI - np.log(pivots)).sum(axis=1))

    @cached_property
    def root(self) -> Floats:
        """A square root S of the coefficients' covariance S S'."""
        factor = self.factor[:, :-1, :-1]
        return 1 / factor if factor.shape[1] == 1 else floats(np.linalg.inv(factor))

    @cached_property
    def mean(self) -> Floats:
        """The coefficients' means."""
        return (self.root @ self.factor[:, :-1, -1:])[..., 0]

    @cached_property
    def _kept(self) -> dict[int, GroupMeans]:
        """The means of all groups, at each higher level that has few enough."""
        tree = self.model.tree
        return {
            level: tree.group_means(level, np.arange(len(groups)), self.sigma, self.taus)
            for level, groups in enumerate(tree.informed)
            if level and len(groups) * len(self.sigma) * tree.width <= _MOST_KEPT
        }

    def group_means(self, level: int, slots: Ints, nodes: Ints | slice) -> GroupMeans:
        """Return the means of some informed groups of a higher level, at some of the nodes."""
        if level not in self._kept:
            return self.model.tree.group_means(level, slots, self.sigma[nodes], self.taus[nodes])
        return GroupMeans(*(values[nodes].take(slots, axis=-1) for values in self._kept[level]))
