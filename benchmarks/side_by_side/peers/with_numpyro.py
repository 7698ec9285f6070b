"""Logistic regression by NumPyro's NUTS, in JAX's default single precision, with a chain to each core."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro.diagnostics import effective_sample_size
from numpyro.infer.hmc import hmc

from benchmarks.measuring import timed
from benchmarks.side_by_side.jobs import PRIOR_SD, Answer, Work, predictors, summarise
from benchmarks.side_by_side.peers.mcmc import CHAINS, EFFECTIVE_DRAWS, WARM_UP, Run, charge

numpyro.set_host_device_count(CHAINS)


def _arrays(data: pd.DataFrame) -> tuple[np.ndarray, ...]:
    design = np.column_stack([np.ones(len(data)), data[predictors(data)]])
    return tuple(np.asarray(x, np.float32) for x in (design, data["y"], data.get("n", 1)))


def _potential(design, successes, trials):
    def energy(beta):
        log_odds = design @ beta
        prior = 0.5 * jnp.sum((beta / PRIOR_SD) ** 2)
        return prior + jnp.sum(trials * jax.nn.softplus(log_odds) - successes * log_odds)

    return energy


def logit(data: pd.DataFrame) -> Work:
    """Drive NumPyro's kernel directly, as its ``MCMC`` does, so that it can be compiled without being run."""
    start, step = hmc(potential_fn_gen=_potential, algo="NUTS")

    def advance(state, arrays, steps):
        def one(state, _):
            state = step(state, model_args=arrays)
            return state, state.z

        return jax.lax.scan(one, state, length=steps)

    def warm_up(key, arrays):
        state = start(jnp.zeros(arrays[0].shape[1]), WARM_UP, model_args=arrays, rng_key=key)
        return advance(state, arrays, WARM_UP)[0]

    def sample(state, arrays):
        return advance(state, arrays, EFFECTIVE_DRAWS // CHAINS)[1]

    keys, example = jax.random.split(jax.random.PRNGKey(0), CHAINS), _arrays(data)
    warm_up, sample = (jax.pmap(function, in_axes=(0, None)) for function in (warm_up, sample))
    states = jax.eval_shape(warm_up, keys, example)
    warm_up, sample = warm_up.lower(keys, example).compile(), sample.lower(states, example).compile()

    def work() -> Answer:
        reading, arrays = timed(lambda: _arrays(data))
        warming, state = timed(lambda: jax.block_until_ready(warm_up(keys, arrays)))
        sampling, chains = timed(lambda: np.asarray(sample(state, arrays), float))
        run = Run(np.concatenate(chains).T, effective_sample_size(chains).min(), reading + warming, sampling)
        return charge(run, lambda draws: {"params": summarise(draws)})

    return work
