"""The measuring tools must notice what they are there to notice."""

import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import pytest

from benchmarks import scaling, test_kernels, test_mixed_models
from benchmarks.measuring import ROOT
from benchmarks.side_by_side.__main__ import main as side_by_side
from benchmarks.side_by_side.agreement import disagreements
from benchmarks.side_by_side.sides import Measurement


def test_every_kernel_has_a_benchmark():
    kernels = {
        f"{file.stem}.{name}"
        for file in (ROOT / "kernels/bayesreg_kernels").glob("*.py")
        for name in re.findall(r"@kernel\s+(?:@.*\s+)*def (\w+)", file.read_text())
    }
    assert kernels == {name.partition("-")[0] for name in test_kernels.CASES} | set(test_mixed_models.KERNELS)
    assert set(test_mixed_models.KERNELS.values()) <= set(vars(test_mixed_models))


def _found(mean=0.0, draws=4_000.0, log_likelihood=None):
    return Measurement(1.0, 1, {"params": {"mean": [mean], "sd": [2.0]}}, draws, log_likelihood, False, [])


@pytest.mark.parametrize(
    ("peer", "agrees"),
    [
        (_found(mean=0.1), True),
        (_found(mean=0.2), False),
        (_found(mean=0.001, draws=float("inf")), False),
        (_found(mean=float("nan")), False),
        (_found(log_likelihood=-101.0), True),
        (_found(log_likelihood=-99.99), False),
    ],
)
def test_answers_must_agree_within_monte_carlo_error(peer, agrees):
    ours = replace(_found(log_likelihood=-100.0), effective_draws=float("inf"))
    assert (not disagreements(ours, peer, tolerance=1e-4, same_prior=True)) == agrees


@pytest.mark.parametrize(("mean", "agrees"), [(0.005, True), (0.02, False), (float("nan"), False)])
def test_fitted_priors_are_compared_in_the_units_of_the_data(mean, agrees):
    ours, peer = _found(draws=float("inf")), _found(mean, draws=float("inf"))
    assert (not disagreements(ours, peer, tolerance=0.01, same_prior=False)) == agrees


def test_scaling_marks_fast_growth_and_skips_what_is_slow():
    found = list(scaling.cells(lambda size: partial(time.sleep, 0.001 * size**8), [1, 2, 4], limit=0.2))
    assert [found[1][-1], found[2]] == ["!", "-"]


@pytest.mark.slow
def test_peers_are_reused_and_a_missing_one_is_not_run(tmp_path, capsys):
    saved, command = str(tmp_path / "peers.json"), ["fixed", "--shrink", "500"]
    assert side_by_side([*command, "--peers", str(tmp_path), "--save", saved]) == 0
    rates, proportions = capsys.readouterr().out.splitlines()[2:4]
    assert "not run" in rates
    assert "agree" in proportions
    assert side_by_side([*command, "--only-ours", "--reuse", saved]) == 0
    assert "betaincinv (reused)" in capsys.readouterr().out


@pytest.mark.slow
def test_a_planted_slowdown_is_caught(tmp_path):
    for folder in ("bayesreg", "kernels", "benchmarks"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Before the slowdown"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True, capture_output=True)
    with (tmp_path / "bayesreg/conjugate/poisson_gamma.py").open("a") as source:
        source.write("import time\n_fit = PoissonGamma.fit\n")
        source.write(
            "PoissonGamma.fit = lambda *args, **options: time.sleep(0.05) or _fit(*args, **options)\n"
        )

    cases = "rates-none-small or proportions-none-small"
    command = [sys.executable, "-m", "benchmarks.regression", "HEAD", "-k", cases, "--margin", "1"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1
    (slower,) = [line for line in run.stdout.splitlines() if "SLOWER" in line]
    assert "rates-none-small" in slower
    assert "1 of 2 cases" in run.stdout
