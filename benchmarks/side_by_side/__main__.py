"""Run bayesreg and its fastest peers on the same data, and print a Markdown table of time, memory and ratio.

The exit status is 1 if a side fails or the answers disagree. A missed goal is only reported.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measuring import format_bytes, format_number, format_seconds, machine, print_header, print_row
from benchmarks.side_by_side.agreement import disagreements
from benchmarks.side_by_side.records import Peers
from benchmarks.side_by_side.sides import Failed, Measurement, NotRun
from benchmarks.side_by_side.workloads import WORKLOADS, Workload

_HEADER = (
    "Workload",
    "bayesreg",
    "Memory",
    "Peer",
    "Its time",
    "Its memory",
    "Ratio",
    "Goal",
    "Met",
    "Answers",
)


@dataclass
class Comparison:
    workload: Workload
    ours: Measurement | None = None
    peer: Measurement | None = None
    reused: bool = False
    failed: bool = False

    @property
    def faults(self) -> list[str]:
        if not (self.ours and self.peer):
            return []
        return disagreements(self.ours, self.peer, self.workload.tolerance, self.workload.same_prior)

    def cells(self) -> list[str]:
        workload, ratio, met, answers = self.workload, "", "", "FAILED" * self.failed
        goal = f"{workload.goal:.3g}x" if workload.goal else ""
        if math.isfinite(workload.most_bytes):
            goal += f", under {format_bytes(workload.most_bytes)}"
        if self.ours and self.peer:
            ratio = f"{format_number(self.peer.seconds / self.ours.seconds)}x"
            met = self._verdict(self.ours, self.peer) if workload.goal else ""
            answers = "DIFFER: " + "; ".join(self.faults) if self.faults else "agree" * bool(self.peer.tables)
        title, peer = workload.title.format(workload.size), workload.peer.name + " (reused)" * self.reused
        return [title, *_costs(self.ours), peer, *_costs(self.peer), ratio, goal, met, answers]

    def _verdict(self, ours: Measurement, peer: Measurement) -> str:
        misses = {
            "time": peer.seconds < self.workload.goal * ours.seconds,
            "memory": ours.peak_bytes >= self.workload.most_bytes,
            "compiled": ours.compiled and not self.workload.may_compile,
            "answers": bool(self.faults),
        }
        missed = ", ".join(name for name, miss in misses.items() if miss)
        return f"**no** ({missed})" if missed else "yes"


def _costs(found: Measurement | None) -> list[str]:
    return [format_seconds(found.seconds), format_bytes(found.peak_bytes)] if found else ["not run", ""]


def compare(workload: Workload, seed: int, peers: Peers) -> Iterator[Comparison]:
    """Yield a comparison with each of the workload's peers. bayesreg is measured once for them all."""
    data, ours = workload.table(seed), None
    for row in workload.rows():
        comparison = Comparison(row)
        try:
            comparison.ours = ours = ours or row.ours.measure(data)
            comparison.peer, comparison.reused = peers.measure(row.peer, data)
        except NotRun:
            pass
        except Failed as error:
            comparison.failed = True
            print(f"{row.name}: {error}", file=sys.stderr)
        yield comparison


def parse(arguments: list[str] | None) -> argparse.Namespace:
    names = [workload.name for workload in WORKLOADS]
    parser = argparse.ArgumentParser("python -m benchmarks.side_by_side", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"run the workloads that start so, of: {', '.join(names)}")
    parser.add_argument("--peers", type=Path, metavar="DIR", help="the folder of the peers' environments")
    parser.add_argument(
        "--save", type=Path, metavar="FILE", help="write the peers' measurements, reused ones too"
    )
    parser.add_argument(
        "--reuse", type=Path, metavar="FILE", help="do not rerun the peers that this file has"
    )
    parser.add_argument("--only-ours", action="store_true", help="run no peer")
    parser.add_argument(
        "--shrink", type=int, default=1, metavar="N", help="make the large tables N times shorter"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the simulated data")
    options = parser.parse_args(arguments)
    for start in options.names:
        if not any(name.startswith(start) for name in names):
            parser.error(f"no workload starts with {start!r}; --help lists them")
    return options


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    peers = Peers(options.peers, options.reuse, options.save, run=not options.only_ours)
    print_header(*_HEADER)
    done = []
    for workload in WORKLOADS:
        if workload.name.startswith(tuple(options.names) or ""):
            for comparison in compare(workload.shrunk(options.shrink), options.seed, peers):
                done.append(comparison)
                print_row(*comparison.cells())
    print(f"\n{machine()}")
    if versions := sorted({version for row in done if row.peer for version in row.peer.versions}):
        print(f"Peers: {', '.join(versions)}.")
    if any(row.reused for row in done):
        print("Peers marked as reused were measured in an earlier run, on the same data.")
    return int(any(row.failed or row.faults for row in done))


if __name__ == "__main__":
    sys.exit(main())
