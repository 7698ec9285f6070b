"""Regressions by NumPyro's NUTS, in JAX's default single precision, with a chain to each core."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from jax.scipy.special import gammaln
from numpyro.diagnostics import effective_sample_size
from numpyro.infer.hmc import hmc

from benchmarks.measuring import timed
from benchmarks.side_by_side.jobs import PRIOR_SD, Answer, Work, predictors, summarise
from benchmarks.side_by_side.peers.mcmc import CHAINS, EFFECTIVE_DRAWS, WARM_UP, Run, charge

numpyro.set_host_device_count(CHAINS)


def _arrays(data: pd.DataFrame, family: str) -> tuple[np.ndarray, ...]:
    design = np.column_stack([np.ones(len(data)), data[predictors(data)]])
    others = np.unique(data["y"], return_counts=True) if family == "negative-binomial" else [data.get("n", 1)]
    return tuple(np.asarray(x, np.float32) for x in (design, data["y"], *others))


def _prior(beta):
    return 0.5 * jnp.sum((beta / PRIOR_SD) ** 2)


def _binomial(design, successes, trials):
    def energy(beta):
        log_odds = design @ beta
        return _prior(beta) + jnp.sum(trials * jax.nn.softplus(log_odds) - successes * log_odds)

    return energy


def _poisson(design, events, exposure):
    def energy(beta):
        log_rate = design @ beta
        return _prior(beta) + jnp.sum(exposure * jnp.exp(log_rate) - events * log_rate)

    return energy


def _negative_binomial(design, events, distinct, repeats):
    """The last coordinate is log cv. The gamma functions are taken once for each distinct count."""

    def energy(point):
        beta, log_cv = point[:-1], point[-1]
        shape, log_odds = jnp.exp(-2 * log_cv), design @ beta + 2 * log_cv
        rows = jnp.sum((events + shape) * jax.nn.softplus(log_odds) - events * log_odds)
        ways = repeats @ (gammaln(distinct + shape) - gammaln(shape))
        return _prior(beta) + 0.5 / shape - log_cv + rows - ways

    return energy


_POTENTIALS = {"binomial": _binomial, "poisson": _poisson, "negative-binomial": _negative_binomial}


def regression(data: pd.DataFrame, family: str) -> Work:
    """Drive NumPyro's kernel directly, as its ``MCMC`` does, so that it can be compiled without being run."""
    start, step = hmc(potential_fn_gen=_POTENTIALS[family], algo="NUTS")
    size, has_cv = 1 + len(predictors(data)), family == "negative-binomial"

    def advance(state, arrays, steps):
        def one(state, _):
            state = step(state, model_args=arrays)
            return state, state.z

        return jax.lax.scan(one, state, length=steps)

    def warm_up(key, arrays):
        state = start(jnp.zeros(size + has_cv), WARM_UP, model_args=arrays, rng_key=key)
        return advance(state, arrays, WARM_UP)[0]

    def sample(state, arrays):
        return advance(state, arrays, EFFECTIVE_DRAWS // CHAINS)[1]

    keys, example = jax.random.split(jax.random.PRNGKey(0), CHAINS), _arrays(data, family)
    warm_up, sample = (jax.pmap(function, in_axes=(0, None)) for function in (warm_up, sample))
    states = jax.eval_shape(warm_up, keys, example)
    warm_up, sample = warm_up.lower(keys, example).compile(), sample.lower(states, example).compile()

    def work() -> Answer:
        reading, arrays = timed(lambda: _arrays(data, family))
        warming, state = timed(lambda: jax.block_until_ready(warm_up(keys, arrays)))
        sampling, chains = timed(lambda: np.asarray(sample(state, arrays), float))
        run = Run(np.concatenate(chains).T, effective_sample_size(chains).min(), reading + warming, sampling)
        return charge(
            run, lambda draws: {"params": summarise(np.vstack([draws[:size], np.exp(draws[size:])]))}
        )

    return work
