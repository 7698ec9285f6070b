"""Quadrature in one or two coordinates that places, widens and refines its own grid.

The rule is the trapezoid on stretched axes (see `Axis`), whose error falls exponentially as the step
shrinks. Every other node forms a coarser rule for free, and the two are compared.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesreg.distributions.base import Marginals
from bayesreg.distributions.scales import Scale
from bayesreg.distributions.tabulated import Axis, Tabulated, interpolate
from bayesreg.distributions.views import Stacked
from bayesreg.errors import ImproperError
from bayesreg.inference.compact import ORDERS, Funnel, compact_rule, gauss_rules
from bayesreg.inference.diagnostics import TOLERANCE, Diagnostics
from bayesreg.inference.mode import LogDensity, Mode
from bayesreg.inference.rules import Rule, normalise
from bayesreg_kernels.arrays import Floats, floats

#: The most nodes that a grid, or a discrete hyperprior, may have.
MOST_NODES = 2**20
_FIRST_STEP = 0.5
_DEPTH = 25.0  # a tail is negligible once its share of the variance is below exp(-25)
_REACH_IN_LOGS = 120.0
_REACH_IN_WIDTHS = 1e12
_SMOOTH_GAIN = 12.0  # halving the step gains 2 at a jump, about 4 at a kink, and far more if there is neither
_LEAST_ERROR = 1e-5  # the other steps, such as solving for quantiles, are held to this


class Grid(Rule):
    """A posterior tabulated on the product of its ``axes``, as `integrate` returns it.

    Attributes
    ----------
    log_mass : ndarray
        The log posterior probability at every node, with one dimension for each axis.
    """

    quadrature = reducible = True

    def __init__(
        self,
        log_density: LogDensity,
        axes: list[Axis],
        values: Floats,
        errors: tuple[float, float],
        funnel: Funnel | None,
        smooth: bool,
    ) -> None:
        self.log_density, self.axes, self.funnel, self.smooth = log_density, axes, funnel, smooth
        self.resolves_groups = funnel is None or not funnel.locates
        log_mass = values + _log_spacing(axes)
        weights, log_integral = normalise(log_mass)
        self.log_mass = log_mass - log_integral
        matters = self.log_mass + _log_weight_in_variance(axes) > -_DEPTH - 5
        kept = np.nonzero(matters & (weights > 0))
        self._open_ends = [[end for end in (0, len(axis) - 1) if end in _limits(axis)] for axis in axes]
        on_edge = np.zeros(len(kept[0]), dtype=bool)
        for at, ends in zip(kept, self._open_ends, strict=True):
            for end in ends:
                on_edge |= at == end
        error, evidence_error = max(errors[0], _LEAST_ERROR), max(errors[1], 1e-9)
        diagnostics = Diagnostics(
            method="quadrature",
            error=error,
            evidence_error=evidence_error,
            nodes=values.size,
            shortfall=None
            if error <= TOLERANCE
            else (
                f"The quadrature stopped at {values.size:,} nodes, {error:.1g} posterior sd from the answer. "
                "The posterior has a jump or a very thin ridge; a smooth, more informative prior helps."
            ),
        )
        points = np.column_stack([axis.nodes[at] for axis, at in zip(axes, kept, strict=True)])
        super().__init__(
            points, weights[kept] / weights[kept].sum(), diagnostics, np.flatnonzero(on_edge), log_integral
        )
        self._compact: dict[int, Rule] = {}

    def marginal(self, index: int) -> Tabulated:
        """Return the distribution of the parameter along one axis."""
        ends = np.array(self._open_ends[index], dtype=np.intp)
        return Tabulated(self.axes[index], np.log(_margin(np.exp(self.log_mass), index)), ends)

    def marginals(self, values: Callable[[Floats], Floats]) -> Marginals:
        return Stacked([self.marginal(0), self.marginal(1)]) if len(self.axes) > 1 else self.marginal(0)

    @property
    def log_pdf(self) -> Callable[[Floats], Floats]:
        return self._log_pdf

    def _log_pdf(self, values: Floats) -> Floats:
        u = [axis.scale.coordinate(column) for axis, column in zip(self.axes, values.T, strict=True)]
        log_slope = sum(axis.scale.log_slope(column) for axis, column in zip(self.axes, u, strict=True))
        return self.log_density(np.column_stack(u)) - log_slope - self.log_integral

    @cached_property
    def _cells(self) -> tuple[Floats, list[Floats]]:
        """The running probability of small cells, and the positions of their centres along each axis."""
        log_mass, centres = self.log_mass, []
        for index, axis in enumerate(self.axes):
            (held,) = np.nonzero(_margin(np.exp(self.log_mass), index) > 1e-9)
            start, stop = max(held[0] - 1, 0), min(held[-1] + 1, len(axis) - 1)
            count = max(4096 if len(self.axes) == 1 else 256, stop - start)
            centres.append(start + (np.arange(count) + 0.5) * (stop - start) / count)
            log_mass = interpolate(np.moveaxis(log_mass, 0, -1), centres[-1])
        running = log_mass.reshape(-1)  # reused, since fresh pages of this size cost more than the sums
        return np.cumsum(np.exp(running, out=running), out=running), centres

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        running, centres = self._cells
        cells = np.searchsorted(running[:-1], rng.random(size) * running[-1], side="right")
        chosen = np.unravel_index(cells, [len(along) for along in centres])
        return np.column_stack(
            [
                axis.at(along[at] + (along[1] - along[0]) * (rng.random(size) - 0.5))
                for axis, along, at in zip(self.axes, centres, chosen, strict=True)
            ]
        )

    def compact(self, least_order: int) -> Iterator[Rule]:
        for order in ORDERS:
            if self.funnel is not None and order >= least_order:
                if order not in self._compact:
                    self._compact[order] = compact_rule(
                        self, self.log_density, self.axes[0], self.funnel, order
                    )
                yield self._compact[order]

    def thinned(self) -> Iterator[Rule]:
        if len(self.axes) < 2:
            return
        mass = np.exp(self.log_mass).T
        totals = mass.sum(axis=1)
        held = totals > 1e-12
        for order in (2, 3, 5, 8, 12):
            first, shares = gauss_rules(self.axes[0].nodes[None], mass[held] / totals[held, None], order)
            points = np.column_stack([first.ravel(), np.repeat(self.axes[1].nodes[held], order)])
            yield Rule(points, (shares * totals[held, None]).ravel())


def integrate(
    log_density: LogDensity,
    modes: Sequence[Mode],
    scales: dict[str, Scale],
    *,
    funnel: Funnel | None = None,
    remedy: str = "Use a proper, more informative prior.",
) -> Grid:
    """Tabulate a posterior over one or two unbounded coordinates.

    Parameters
    ----------
    log_density : callable
        The unnormalised log density of the coordinates, Jacobians included.
    modes : sequence of Mode
        The grid is centred on the first, and covers any other that matters.
    scales : dict
        Each parameter's name, and the map from its coordinate to its value.
    funnel : Funnel, optional
        Describes a hierarchy's spread, so that its groups can be mixed over a few nodes.
    remedy : str
        Ends the message of the ImproperError that is raised if the integral diverges.
    """
    if not math.isfinite(modes[0].height):
        raise ImproperError(f"The posterior density of {' and '.join(scales)} is not finite. {remedy}")
    for (name, scale), u in zip(scales.items(), modes[0].point, strict=True):
        if not scale.linear and abs(u) > 2 * _REACH_IN_LOGS:  # the search for a mode ran away
            raise _divergence(name, scale.upper if u > 0 else scale.lower, remedy)
    axes, values = _place(log_density, modes, list(scales.values()))
    before_halving = np.full(len(axes), np.inf)
    while True:
        log_mass = values + _log_spacing(axes)
        mass, log_total = normalise(log_mass)
        proposal = _widened(axes, log_mass - log_total + _log_weight_in_variance(axes))
        if proposal == axes:
            _refuse_divergence(mass, axes, list(scales), remedy)
            errors = floats([_errors(mass, index) for index in range(len(axes))])
            rough = errors[:, 0] * _SMOOTH_GAIN > before_halving
            # Without exponential convergence, a rule is about as far from the answer as from the coarser one.
            padded = np.maximum(errors[:, :2], rough[:, None] * errors[:, 2:] / 2)
            coarse = padded[:, 0] > TOLERANCE / 4
            before_halving = np.where(coarse, errors[:, 0], before_halving)
            proposal = [axis.halved() if halve else axis for axis, halve in zip(axes, coarse, strict=True)]
            if proposal == axes or math.prod(map(len, proposal)) > MOST_NODES:
                error, evidence_error = padded.sum(axis=0).tolist()
                # On a coarse axis, a smooth density may gain little from one halving too.
                smooth = not np.any(rough & (floats([axis.step for axis in axes]) <= _FIRST_STEP / 8))
                return Grid(log_density, axes, values, (error, evidence_error), funnel, smooth)
        axes, values = proposal, _evaluate(log_density, proposal, axes, values)


def _limits(axis: Axis) -> tuple[int, int]:
    """Return the positions beyond which the axis may not be widened."""
    reach = _REACH_IN_WIDTHS * axis.width if axis.scale.linear else _REACH_IN_LOGS
    per_first_step = round(_FIRST_STEP / axis.step)
    nodes = int(axis.position(floats(axis.centre + reach)) + axis.first) // per_first_step * per_first_step
    return -nodes - axis.first, nodes - axis.first


def _spanning(axis: Axis, start: int, stop: int) -> Axis:
    """Return the axis from one position to another, within its limits."""
    least, most = _limits(axis)
    return replace(axis, first=axis.first + max(start, least), last=axis.first + min(stop, most))


def _place(log_density: LogDensity, modes: Sequence[Mode], scales: list[Scale]) -> tuple[list[Axis], Floats]:
    """Centre the axes on the best mode, with ranges from the density along each; add the nodes' values."""
    best, axes, probed = modes[0], [], None
    rivals = [
        mode for mode in modes[1:] if mode.height + np.log(mode.sd / best.sd).sum() > best.height - _DEPTH
    ]
    for index, scale in enumerate(scales):
        width = float(best.sd[index] if scale.linear else min(best.sd[index], 1.5))
        axis = Axis(scale, float(best.point[index]), width, _FIRST_STEP, 0, 0)
        if scale.linear:  # likelihoods of coefficients are costly to probe, and rarely far from normal
            axis = _spanning(axis, -12, 12)
        else:
            axis = _spanning(axis, *_limits(axis))
            line = np.tile(best.point, (len(axis), 1))
            line[:, index] = axis.nodes
            heights, first = log_density(line), axis.first
            (held,) = np.nonzero(heights + _log_weight_in_variance([axis]) > best.height - _DEPTH)
            start, stop = held.min(initial=-axis.first - 10), held.max(initial=-axis.first + 10)
            axis = _spanning(axis, int(start) - 2, int(stop) + 2)
            if len(scales) == 1 and not rivals:  # then that line was the grid
                probed = heights[axis.first - first : axis.last - first + 1]
        for rival in rivals:
            position = int(axis.position(rival.point[index]))
            axis = _spanning(axis, min(0, position - 2), max(len(axis) - 1, position + 2))
            while (
                axis.spacing(rival.point[index]) > 2 * rival.sd[index]
                and len(axis) ** len(scales) < MOST_NODES / 16
            ):
                axis = axis.halved()
        axes.append(axis)
    return axes, _evaluate(log_density, axes) if probed is None else np.where(
        probed < np.inf, probed, -np.inf
    )


def _evaluate(
    log_density: LogDensity, axes: list[Axis], known_axes: Sequence[Axis] = (), known: Floats | None = None
) -> Floats:
    """Return the log density at every node, reusing the values ``known`` on an earlier grid."""
    values = np.full([len(axis) for axis in axes], np.nan)
    if known is not None:
        strides = [round(old.step / new.step) for old, new in zip(known_axes, axes, strict=True)]
        pairs = zip(known_axes, axes, strides, strict=True)
        values[
            tuple(slice(old.first * k - new.first, old.last * k - new.first + 1, k) for old, new, k in pairs)
        ] = known
    missing = np.nonzero(np.isnan(values))
    found = log_density(floats([axis.nodes[at] for axis, at in zip(axes, missing, strict=True)]).T)
    values[missing] = np.where(found < np.inf, found, -np.inf)
    return values


def _summed_over_axes(terms: list[Floats]) -> Floats:
    return terms[0] if len(terms) == 1 else np.add.outer(*terms)


def _log_spacing(axes: list[Axis]) -> Floats:
    return _summed_over_axes([np.log(axis.spacing(axis.nodes)) for axis in axes])


def _log_weight_in_variance(axes: list[Axis]) -> Floats:
    """Return the log of how much more each node counts toward a variance than toward the total mass."""
    terms = []
    for axis in axes:
        centre = floats(axis.centre)
        distance = axis.scale.value(axis.nodes) - axis.scale.value(centre)
        terms.append(np.log1p((distance / (axis.width * np.exp(axis.scale.log_slope(centre)))) ** 2))
    return _summed_over_axes(terms)


def _margin(mass: Floats, index: int) -> Floats:
    return mass if mass.ndim == 1 else floats(mass.sum(axis=1 - index))


def _widened(axes: list[Axis], log_share: Floats) -> list[Axis]:
    """Extend each end whose tail is not yet negligible."""
    wider = []
    for index, axis in enumerate(axes):
        excess = (float(log_share.take(end, axis=index).max()) + _DEPTH for end in (0, -1))
        below, above = (math.ceil(min(max(x / 3, 1), 6) / axis.step) if x > 0 else 0 for x in excess)
        wider.append(_spanning(axis, -below, len(axis) - 1 + above) if below or above else axis)
    return wider


def _refuse_divergence(mass: Floats, axes: list[Axis], names: list[str], remedy: str) -> None:
    for index, (axis, name) in enumerate(zip(axes, names, strict=True)):
        for end, bound in ((0, axis.scale.lower), (-1, axis.scale.upper)):
            if mass.take(end, axis=index).sum() > 1e-7:
                raise _divergence(name, bound, remedy)


def _divergence(name: str, bound: float, remedy: str) -> ImproperError:
    return ImproperError(
        f"The posterior is improper, or too nearly so to integrate: its mass does not "
        f"fall off as {name} goes to {bound:g}. {remedy}"
    )


def _errors(mass: Floats, index: int) -> Floats:
    """Estimate an axis's error in posterior sds and in the log integral; add the two rules' disagreement."""
    margin, position = _margin(mass, index), np.arange(mass.shape[index], dtype=np.float64)
    # The coarse rule doubles every other weight, so it differs from the fine one by an alternating sum.
    signs = np.ones(len(margin))
    signs[1::2] = -1
    score = position - margin @ position
    score /= np.sqrt(margin @ score**2) + 1e-300
    total = abs(margin @ signs)
    disagreement = max(total, abs(margin @ (signs * score)), abs(margin @ (signs * score**2)) / 2)
    if mass.ndim == 2:
        disagreement = max(disagreement, np.abs(signs @ np.moveaxis(mass, index, 0)).sum())
    # Quantiles need the density between the nodes too: see how well half of them predict the rest.
    between = margin[1:-1:2]
    predicted = np.exp(interpolate(np.log(margin[::2]), position[: len(between)] + 0.5))
    misfit = (np.abs(predicted - between) / (between + 1e-3 * margin.max())).max()
    # Halving the step divides that misfit by 256, and squares the disagreement; both claims are padded.
    return np.array([max(disagreement / 10, misfit / 40), max(total, disagreement / 10) / 3, disagreement])
