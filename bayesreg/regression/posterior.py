"""A regression's posterior as its answers use it, whichever solver found it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from bayesreg.distributions.base import Contrast, Joint, Marginals, Source
from bayesreg.distributions.views import WithMoments
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.importance import Sampled
from bayesreg.inference.joints import Functions
from bayesreg.inference.rules import Rule
from bayesreg.regression.blocks import Block
from bayesreg.regression.density import Density
from bayesreg.regression.families import Family
from bayesreg.regression.terms.base import Sparse
from bayesreg.results.estimator import Options
from bayesreg_kernels.arrays import Floats, Ints, floats

type Evidence = Callable[[], tuple[float, float]]

#: The most effects times draws that are kept (1.5 GB).
MOST_KEPT = 3 * 2**27
_DRAWS_PER_EFFECTIVE = 5  # fresh draws from a grid are cheap
_CELLS_KEPT = 2**24


class Effects(Protocol):
    """The effects' draws, as an array of variables by draws would give them."""

    def __getitem__(self, variables: Ints, /) -> NDArray[np.floating[Any]]: ...


class JointDraws(NamedTuple):
    """Draws-by-coordinates ``points``, their ``effects``, and the independent draws that they are worth."""

    points: Floats
    effects: Effects
    effective_draws: float


@dataclass(frozen=True)
class Predictor:
    """Gives rows' linear predictors and means at some ``points``. It can be sent to a partition."""

    family: Family
    centre: Floats
    points: Floats
    own: Floats
    effects: Callable[[Sparse, Floats], Floats] | None = None

    def __call__(self, rows: Block) -> Floats:
        """Return the rows-by-points linear predictors."""
        values = rows.predictor(self.centre, self.points)
        return values if (effects := self.of_effects(rows)) is None else np.add(values, effects, out=values)

    def of_effects(self, rows: Block) -> Floats | None:
        """Return the random terms' part of them, if there is one."""
        return (
            None if self.effects is None or rows.effects is None else self.effects(rows.effects, self.points)
        )

    def change(self, rows: Block) -> Floats:
        """Return the change in the linear predictors, for ``rows`` that hold a change in the design."""
        return replace(self, centre=np.zeros_like(self.centre))(rows)

    def mean(self, linear: Floats) -> Floats:
        """Return the means at these linear predictors."""
        return self.family.mean(linear, self.own)

    def slope(self, linear: Floats) -> Floats:
        """Return the derivatives of those means."""
        slope = self.family.scale.slope(linear)
        return slope * (1 - self.own) if self.family.has_controls else slope


class Posterior(Source):
    """A ``density``, the rule that was ``solved`` for its parameters, and their ``marginals``.

    ``powers`` are as in `tail_powers`. ``evidence`` gives the log evidence and its error, where the solver
    left those out.
    """

    def __init__(
        self,
        density: Density,
        solved: Rule,
        marginals: Marginals,
        options: Options,
        powers: Floats | None = None,
        evidence: Evidence | None = None,
    ) -> None:
        self.density, self.solved, self.options, self._evidence = density, solved, options, evidence
        self._light_tails = powers is None or bool((powers > 2).all())
        if powers is not None and not self._light_tails:  # draws have finite moments even where these do not
            (mean, sd), (above, below) = marginals.moments(), np.where(powers <= 1, np.inf, 0.0)
            marginals = WithMoments(
                marginals, mean + above - below, np.where((powers > 2).all(axis=0), sd, np.inf)
            )
        self.marginals = marginals

    @property
    def mixed(self) -> MixedPosterior:
        """Itself, for an answer that needs random terms."""
        raise ValueError("The model has no groups. Pass group=, or write a random term such as (1 | g).")

    @property
    def diagnostics(self) -> Diagnostics:
        """How the parameters' marginals were found, and how well."""
        return self.solved.diagnostics

    @property
    def rule(self) -> Rule:
        """The rule whose points all the answers share."""
        return self.solved

    @property
    def effective_draws(self) -> float:
        return self.rule.effective_draws

    @property
    def evidence_is_known(self) -> bool:
        """Whether `log_evidence` costs nothing more."""
        return self._evidence is None

    @property
    def log_evidence(self) -> float:
        """The log of the density's integral."""
        if self._evidence is not None:
            self.solved.log_integral, error = self._evidence()
            self.solved.diagnostics, self._evidence = replace(self.diagnostics, evidence_error=error), None
        return self.solved.log_integral

    @property
    def joint(self) -> Joint:
        """The parameters' joint distribution."""
        return _Parameters(self)

    def difference(self, first: int, second: int) -> Marginals | None:
        """Return the exact difference of two coefficients, if the rule has it."""
        if not (
            self.rule.exact_combinations and self._light_tails and max(first, second) < self.density.size
        ):
            return None
        matrix = self.density.covariates.to_coefficients
        return self.combinations(matrix[[first]] - matrix[second])

    def combinations(self, directions: Floats, shift: Floats | float = 0.0) -> Marginals:
        """Return the marginals of some combinations of the coefficients' coordinates."""
        return self.rule.combinations(np.pad(directions, ((0, 0), (0, len(self.density.hypers)))), shift)

    @cached_property
    def draws(self) -> Rule:
        """Weighted draws for the answers that are simulated: the sampler's own, or else seeded ones."""
        wanted = self.options.effective_draws
        size = min(_DRAWS_PER_EFFECTIVE * wanted, max(_CELLS_KEPT // self.rule.points.shape[1], wanted))
        return self.rule.draws(size, np.random.default_rng(self.options.seed))

    def predictor(self, points: Floats | None = None) -> Predictor:
        """Return the predictor at points of the `rule`; by default, at the `draws`."""
        points, density = self.draws.points if points is None else points, self.density
        return Predictor(
            density.family, density.covariates.centre, points, density.own(density.hyper_values(points))
        )


class MixedPosterior(Posterior):
    """The posterior of a model with random terms.

    Its `rule` is a set of joint draws, which ``simulate`` makes when they are first needed. The last
    coordinate of a point is its number, by which its effects are found.
    """

    def __init__(
        self,
        density: Density,
        solved: Rule,
        marginals: Marginals,
        options: Options,
        powers: Floats | None,
        simulate: Callable[[], JointDraws],
        evidence: Evidence | None = None,
    ) -> None:
        super().__init__(density, solved, marginals, options, powers, evidence)
        self._simulate = simulate

    @property
    def mixed(self) -> MixedPosterior:
        return self

    @property
    def fitted_variables(self) -> int:
        """The number of the terms' variables, which unseen ones follow."""
        return sum(term.size for term in self.density.terms)

    @cached_property
    def _joint(self) -> JointDraws:
        return self._simulate()

    @cached_property
    def rule(self) -> Rule:
        points, _, worth = self._joint
        diagnostics, count = replace(self.diagnostics, effective_draws=worth), len(points)
        return Sampled(np.column_stack([points, np.arange(count)]), np.full(count, 1 / count), diagnostics)

    @cached_property
    def _by_term(self) -> Sequence[Floats]:
        return self.density.by_term(self.density.hyper_values(self.rule.points))

    def _normals(self, term: int, variables: Ints) -> Floats:
        """Return the same standard normals whenever the same unseen variables are asked for."""
        values = np.empty((len(variables), len(self.rule)))
        for row, variable in zip(values, variables.tolist(), strict=True):
            np.random.default_rng([self.options.seed, term, variable]).standard_normal(out=row)
        return values

    def variables(self, columns: Ints) -> NDArray[np.floating[Any]]:
        """Return variables at all the draws. Unseen ones follow the fitted, the terms taking turns."""
        terms, unseen = self.density.terms, columns - self.fitted_variables
        if unseen.max(initial=-1) < 0:
            return self._joint.effects[columns]
        values = np.empty((len(columns), len(self.rule)))
        values[unseen < 0] = self._joint.effects[columns[unseen < 0]]
        for at, (term, hypers) in enumerate(zip(terms, self._by_term, strict=True)):
            own = (unseen >= 0) & (unseen % len(terms) == at)
            values[own] = term.unseen(unseen[own] // len(terms), hypers, partial(self._normals, at))
        return values

    def exchangeable(self, loadings: Sparse) -> Sparse:
        """Return the loadings with each unseen variable replaced by the first of the same distribution."""
        terms, total, columns = self.density.terms, self.fitted_variables, loadings.indices.astype(np.intp)
        for at, term in enumerate(terms):
            own = (columns >= total) & ((columns - total) % len(terms) == at)
            columns[own] = total + at + len(terms) * term.exchangeable((columns[own] - total) // len(terms))
        return type(loadings)((loadings.data, columns, loadings.indptr), shape=loadings.shape)

    def intercepts(self, position: int, levels: Ints, points: Floats) -> tuple[Floats, Floats]:
        """Return how far some levels' intercepts lie from their prior means, and their prior sds.

        Both are given the other effects of the term at this ``position``. A centred intercept moves alone
        where the mean of its term goes into the model's own intercept, whose prior then counts a little.
        """
        density, term = self.density, self.density.terms[position]
        multipliers = density.precisions(density.hyper_values(points))[position][0].T
        own, placed = levels if term.intercepts is None else term.intercepts[levels], density.placed(term)
        pairs = list(zip(term.structures, multipliers, strict=True))
        precision = sum(np.outer(structure.diagonal()[own], multiplier) for structure, multiplier in pairs)
        pull = sum(
            self.effects(structure[own] @ placed, points) * multiplier for structure, multiplier in pairs
        )
        if term.centred_intercepts:
            prior, step = density.prior, density.covariates.constant / term.size
            precision = precision + prior.student_t[1] @ (prior.matrix @ step) ** 2
            pull = pull - prior.gradient(points[:, : density.size]) @ step
        return floats(pull / precision), floats(precision) ** -0.5

    def unseen_variance(self, unseen: Sparse) -> Floats:
        """Return about the rows-by-draws variance that comes from these loadings on the unseen variables."""
        terms, total = self.density.terms, np.zeros((unseen.shape[0], len(self.rule)))
        for at, (term, hypers) in enumerate(zip(terms, self._by_term, strict=True)):
            own = unseen[:, at :: len(terms)]
            used = np.unique(own.indices).astype(np.intp)
            total += (own * own)[:, used] @ term.unseen_sd(used, hypers) ** 2
        return total

    def effects(self, loadings: Sparse, points: Floats) -> Floats:
        """Return the rows-by-points sums of effects, for rows-by-variables ``loadings``."""
        used, columns = np.unique(loadings.indices, return_inverse=True)
        values = self.variables(used.astype(np.intp))
        if points is not self.rule.points:
            values = values.take(points[:, -1].astype(np.intp), axis=1)
        compact = type(loadings)(
            (loadings.data, columns, loadings.indptr), shape=(loadings.shape[0], len(used))
        )
        return np.asarray(compact @ floats(values))

    def predictor(self, points: Floats | None = None) -> Predictor:
        return replace(super().predictor(points), effects=self.effects)


@dataclass(frozen=True)
class _Parameters(Joint):
    """Draws of the parameters."""

    posterior: Posterior

    @property
    def _functions(self) -> Functions:
        return Functions(self.posterior.rule, self.posterior.density.values)

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        return self._functions.sample(size, rng, rows)

    def covariance(self) -> Floats | None:
        posterior = self.posterior
        whole = posterior.solved.points.shape[1] == len(posterior.marginals)
        return Functions(posterior.solved if whole else posterior.rule, posterior.density.values).covariance()

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        return self.posterior.difference(first, second) if kind == "difference" else None
