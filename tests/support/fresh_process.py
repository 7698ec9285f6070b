"""Run code in a new interpreter, which can import what this one can."""

import os
import subprocess
import sys
import textwrap


def run(code, *arguments, path=(), **environment):
    """Return what the code prints. It must succeed, and write nothing to stderr."""
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join([*map(str, path), *sys.path])}
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert (finished.returncode, finished.stderr) == (0, ""), finished.stderr
    return finished.stdout.strip()
