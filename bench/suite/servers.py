"""Real servers on loopback, from the project's scripts."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from suite.runner import BENCH

REPORT = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"


@contextmanager
def environment_of(script: str, **settings: str) -> Iterator[dict[str, str]]:
    """The variables that the script gives its command. It stops its servers when that reaches the end of its input."""
    command: list[str | Path] = [BENCH.parent / "scripts" / script, sys.executable, "-c", REPORT]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env={**os.environ, **settings}, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdout
        if not (line := process.stdout.readline()):
            raise RuntimeError(f"{script} did not start its server")
        yield dict(json.loads(line))


@contextmanager
def started(script: str, variable: str, **settings: str) -> Iterator[str]:
    """The address that the script puts in `variable`."""
    with environment_of(script, **settings) as variables:
        yield variables[variable]
