"""Compare the working tree's speed with a git revision's, on this machine.

The working tree's benchmarks run against both sources in turn. Noise only ever adds time, so each case keeps
its least, and one that looks slower is measured again. The exit status is 1 if a case stays slower than the
margin allows, or fails in the working tree.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.measuring import ROOT, environment, format_seconds, print_header, print_row

_ROUNDS, _RETRIES = 2, 4
_PYTEST = (
    "-q",
    "--benchmark-only",
    "--benchmark-max-time=0.05",
    "--benchmark-min-rounds=3",
    "--benchmark-disable-gc",
)


@dataclass
class Source:
    """A copy of the library, and each case's least seconds so far. If ``strict``, every case must pass."""

    folder: Path
    strict: bool
    least: dict[str, float] = field(default_factory=dict)

    def measure(self, selection: list[str]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch, "report.json")
            command = [sys.executable, "-m", "pytest", *_PYTEST, f"--benchmark-json={report}", *selection]
            run = subprocess.run(
                command, cwd=self.folder, env=environment(self.folder), capture_output=True, text=True
            )
            text = report.read_text() if report.exists() else ""
        if (run.returncode and self.strict) or not text:
            sys.exit(f"{run.stdout}{run.stderr}\nThe benchmarks did not run through in {self.folder}.")
        for case in json.loads(text)["benchmarks"]:
            name = case["fullname"]
            self.least[name] = min(case["stats"]["min"], self.least.get(name, math.inf))


def _git(*arguments: str) -> str:
    run = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"git {' '.join(arguments)}: {run.stderr.strip()}")
    return run.stdout.strip()


def export(revision: str) -> Path:
    """Put the revision's library beside today's benchmarks, in a folder that keeps its compiled kernels."""
    commit = _git("rev-parse", "--verify", f"{revision}^{{commit}}")
    folder = ROOT / ".benchmarks" / commit
    if not folder.exists():
        with tempfile.TemporaryDirectory() as scratch:
            _git("archive", f"--output={scratch}/source.tar", commit, "bayesreg", "kernels")
            shutil.unpack_archive(f"{scratch}/source.tar", folder, filter="data")
    shutil.rmtree(folder / "benchmarks", ignore_errors=True)
    shutil.copytree(ROOT / "benchmarks", folder / "benchmarks", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    return folder


def ratios(old: Source, new: Source) -> dict[str, float]:
    return {name: seconds / old.least[name] for name, seconds in new.least.items() if name in old.least}


def slower_cases(old: Source, new: Source, keyword: str, margin: float) -> list[str]:
    """Measure everything, and then the suspects until they are cleared or the retries run out."""
    suspects: list[str] = []
    for turn in range(_ROUNDS + _RETRIES):
        if turn >= _ROUNDS and not suspects:
            break
        print(f"Round {turn + 1}: {'all' if turn < _ROUNDS else len(suspects)} cases", file=sys.stderr)
        for source in (old, new) if turn % 2 else (new, old):
            source.measure(["benchmarks", "-k", keyword] if turn < _ROUNDS else suspects)
        suspects = [name for name, ratio in ratios(old, new).items() if ratio > 1 + margin]
    return suspects


def main(command: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.regression", description=__doc__)
    parser.add_argument("revision", help="a commit, branch or tag")
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="selects cases, as in pytest")
    parser.add_argument(
        "--margin", type=float, default=0.25, help="the slowdown allowed (default: %(default)s)"
    )
    options = parser.parse_args(command)
    old, new = Source(export(options.revision), strict=False), Source(ROOT, strict=True)
    slower, compared = slower_cases(old, new, options.k, options.margin), ratios(old, new)
    print_header("Case", options.revision, "Working tree", "Ratio", "")
    for name in sorted(compared, key=compared.__getitem__):
        times = (format_seconds(source.least[name]) for source in (old, new))
        print_row(name.partition("::")[2], *times, f"{compared[name]:.2f}", "SLOWER" * (name in slower))
    print(f"\n{len(slower)} of {len(compared)} cases are more than {options.margin:.0%} slower.")
    for name in sorted(new.least.keys() - compared.keys()):
        print(f"Not compared, since {options.revision} cannot run it: {name}")
    return int(bool(slower))


if __name__ == "__main__":
    sys.exit(main())
