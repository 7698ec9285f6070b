"""Clocks, memory and tables, for every tool. Peers import this too, so it needs only the standard library."""

import os
import platform
import re
import resource
import sys
import time
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


def timed[T](work: Callable[[], T]) -> tuple[float, T]:
    """Return the seconds that ``work`` takes, and its result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def peak_bytes() -> int:
    """Return the most resident memory that this process has held."""
    # On Linux, getrusage also counts what the parent held when it started this process.
    own = _system_fact("/proc/self/status", "VmHWM").removesuffix("kB")
    return _RSS_UNIT * int(own or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def children_peak_bytes() -> int:
    """Return the most resident memory that any finished child of this process held."""
    return _RSS_UNIT * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def environment(source: Path = ROOT, one_blas_thread: bool = False) -> dict[str, str]:
    """Return variables for a process that imports bayesreg from ``source``, with BLAS at its defaults."""
    unset = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", *_BLAS_THREADS}
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    variables["PYTHONPATH"] = os.pathsep.join([str(source), str(source / "kernels")])
    return variables | dict.fromkeys(_BLAS_THREADS if one_blas_thread else (), "1")


def versions(packages: Iterable[str]) -> list[str]:
    return [f"{name} {metadata.version(name)}" for name in packages]


def machine() -> str:
    """Describe the hardware, and the libraries under bayesreg."""
    processor = _system_fact("/proc/cpuinfo", "model name") or platform.processor() or "unnamed processor"
    memory = format_bytes(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    libraries = ", ".join(versions(["numpy", "scipy", "pandas", "numba"]))
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return f"{processor}, {cores()} cores, {memory}. {system}, {libraries}."


def _system_fact(file: str, name: str) -> str:
    found = Path(file).exists() and re.search(rf"^{name}\s*:\s*(.*)$", Path(file).read_text(), re.MULTILINE)
    return found[1] if found else ""


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_seconds(seconds: float) -> str:
    return f"{format_number(seconds)} s" if seconds >= 1 else f"{format_number(seconds * 1e3)} ms"


def format_bytes(size: float) -> str:
    return f"{size / 1e9:.3g} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table, as soon as it is known."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|", flush=True)
