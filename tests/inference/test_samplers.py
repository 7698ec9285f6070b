"""The samplers on densities whose moments and integrals are known in closed form."""

import io
import math
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import signal, special, stats
from threadpoolctl import threadpool_limits

from bayesreg.inference import progress
from bayesreg.inference.chains import mixing
from bayesreg.inference.hmc import hmc_sample, sample_posterior
from bayesreg.inference.importance import importance_sample
from bayesreg.inference.mode import Mode
from bayesreg.inference.psis import pareto_smooth


@pytest.fixture(autouse=True)
def _as_in_a_public_call():
    with np.errstate(all="ignore"), threadpool_limits(1):
        yield


@dataclass
class LogGammas:
    """Independent logarithms of gamma variates: skewed, with an exponential tail."""

    shapes: np.ndarray

    def __post_init__(self):
        self.mode = Mode(np.log(self.shapes), self(np.log(self.shapes)), np.diag(1 / self.shapes))
        self.mean, self.sd = special.digamma(self.shapes), np.sqrt(special.polygamma(1, self.shapes))
        self.log_integral = special.gammaln(self.shapes).sum()

    def __call__(self, x):
        return x @ self.shapes - np.exp(x).sum(axis=-1)

    def gradient(self, x):
        return self(x), self.shapes - np.exp(x)


@dataclass
class Funnel:
    """v ~ Normal(0, width), and every other coordinate ~ Normal(0, exp(v))."""

    size: int
    width: float

    def __post_init__(self):
        start = np.r_[self.width, np.ones(self.size - 1)]
        self.mode = Mode(np.zeros(self.size), 0.0, np.diag(start**2))
        self.mean, self.sd = np.zeros(self.size), np.r_[self.width, start[1:] * math.exp(self.width**2)]
        self.log_integral = self.size / 2 * math.log(2 * math.pi) + math.log(self.width)

    def __call__(self, x):
        v, squares = x[:, 0], np.sum(x[:, 1:] ** 2, axis=1)
        return -0.5 * (v / self.width) ** 2 - (self.size - 1) * v - squares * np.exp(-2 * v) / 2


def assert_matches(sampled, target):
    found = sampled.diagnostics
    mean = sampled.weights @ sampled.points
    assert found.shortfall is None
    assert found.effective_draws >= 4000
    assert np.abs((mean - target.mean) / target.sd).max() < 4.5 * found.error
    assert np.sqrt(sampled.weights @ (sampled.points - mean) ** 2) == pytest.approx(target.sd, rel=0.08)
    assert sampled.log_integral == pytest.approx(target.log_integral, abs=4 * found.evidence_error)
    assert found.evidence_error <= 0.02


@pytest.mark.parametrize(
    "target",
    [
        LogGammas(np.array([0.3])),
        LogGammas(np.full(6, 0.5)),
        LogGammas(np.r_[0.5, np.full(99, 30.0)]),
        Funnel(5, 0.6),
        Funnel(40, 0.2),
    ],
    ids=["one long tail", "six long tails", "one tail in a hundred", "funnel", "wide funnel"],
)
def test_importance_sampling_adapts(target):
    assert_matches(importance_sample(target, target.mode, np.random.default_rng(1)), target)


def test_importance_sampling_recovers_from_a_poor_start():
    target = LogGammas(np.full(4, 20.0))
    start = Mode(target.mode.point + 0.6, 0.0, target.mode.covariance / 9)
    assert_matches(importance_sample(target, start, np.random.default_rng(2)), target)


def test_hmc_takes_over_where_importance_sampling_fails():
    target = LogGammas(np.full(60, 1.5))
    sampled = sample_posterior(target, target.gradient, target.mode, np.random.default_rng(3))
    assert sampled.diagnostics.method == "HMC"
    assert sampled.diagnostics.r_hat <= 1.01
    assert_matches(sampled, target)


def test_hmc_finds_the_scales_for_itself():
    target = LogGammas(np.array([0.5, 4.0, 1e4]))
    start = Mode(target.mode.point, target.mode.height, np.eye(3) * 1e-3)
    assert_matches(hmc_sample(target, target.gradient, start, np.random.default_rng(4)), target)


def test_divergences_that_shorter_steps_do_not_end_are_a_shortfall():
    def cut_off(points):
        return np.where(points[:, 0] < 2, -np.sum(points**2, axis=1) / 2, -np.inf), -points

    start = Mode(np.zeros(2), 0.0, np.eye(2))
    found = hmc_sample(lambda x: cut_off(x)[0], cut_off, start, np.random.default_rng(0))
    assert (
        f"{found.diagnostics.divergences:,} of {len(found):,} transitions diverged"
        in found.diagnostics.shortfall
    )


def test_annealing_finds_the_integral_where_a_bridge_is_too_long(monkeypatch):
    monkeypatch.setattr("bayesreg.inference.hmc.bridge", lambda *_: (0.0, np.inf))
    target = LogGammas(np.full(20, 3.0))
    sampled = hmc_sample(target, target.gradient, target.mode, np.random.default_rng(9))
    assert sampled.diagnostics.evidence_error <= 0.025
    assert sampled.log_integral == pytest.approx(
        target.log_integral, abs=3 * sampled.diagnostics.evidence_error
    )


def test_effective_draws_of_an_autoregression():
    draws = signal.lfilter([1], [1, -0.6], np.random.default_rng(5).normal(size=(2000, 16, 1)), axis=0)
    effective, r_hat = mixing(draws)
    assert effective == pytest.approx(32_000 * 0.4 / 1.6, rel=0.1)
    assert r_hat == pytest.approx(1, abs=0.005)


def test_a_chain_that_never_moved_is_a_failure():
    draws = np.random.default_rng(6).normal(size=(200, 32, 2))
    draws[:, 7, 1] = 0.1
    effective, r_hat = mixing(draws)
    assert effective[0] > 5000
    assert (effective[1], r_hat[1]) == (0, np.inf)


def test_pareto_k_is_the_tail_shape_of_each_row():
    shapes = np.array([[-0.3], [0.2], [0.9]])
    weights = stats.genpareto.rvs(shapes, size=(3, 200_000), random_state=7)
    smoothed, k = pareto_smooth(np.log(weights))
    assert k == pytest.approx(shapes[:, 0], abs=0.12)
    assert np.exp(smoothed[:2]).mean(axis=1) == pytest.approx(1 / (1 - shapes[:2, 0]), rel=0.01)


def test_equal_weights_are_left_alone():
    smoothed, k = pareto_smooth(np.full(100, -3.0))
    assert (smoothed == -3).all()
    assert k < 0


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_run_shows_progress_on_a_terminal_only(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.delitem(progress.sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    target = LogGammas(np.array([9.0]))
    importance_sample(target, target.mode, np.random.default_rng(8))
    assert ("Importance sampling" in stream.getvalue()) == terminal


def test_progress_needs_no_real_stream(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    closed = io.StringIO()
    closed.close()
    for stream in (object(), None, closed):
        monkeypatch.setattr("sys.stderr", stream)
        with progress.Progress("A job") as bar:
            bar.reach(0.5)
