"""The Shardmill binary: single commands, and a long-lived `query` process."""

import json
import os
import select
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

QUERY_TIMEOUT_SECONDS = 60

type Rows = Sequence[Sequence[Any]]


class QueryError(Exception):
    """An engine returned an error instead of rows."""


class CommandError(Exception):
    """A command exited with a non-zero status."""


def parse_rows(response: bytes) -> Rows:
    """The rows of a JSON response, with fractions as exact decimals."""
    try:
        document = json.loads(response, parse_float=Decimal)
    except ValueError as error:
        raise QueryError(f"invalid JSON response: {response[-200:]!r}") from error
    if "error" in document:
        raise QueryError(document["error"])
    rows: Rows = document["rows"]
    return rows


@dataclass(frozen=True)
class Program:
    """The binary, run in `directory` on the default store there."""

    binary: Path
    directory: Path
    thread_count: int = 4

    def start(self, *arguments: str, stderr: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        command = [str(self.binary), *arguments]
        if self.thread_count == 1:
            # DataFusion takes its partition count from the CPU affinity.
            cores = sorted(os.sched_getaffinity(0))
            command = ["taskset", "--cpu-list", str(cores[os.getpid() % len(cores)]), *command]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SHARDMILL_")}
        environment["RAYON_NUM_THREADS"] = str(self.thread_count)
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=self.directory, env=environment, stdin=pipe, stdout=pipe, stderr=stderr)

    def run(self, *arguments: str) -> bytes:
        process = self.start(*arguments, stderr=subprocess.PIPE)
        stdout, stderr = process.communicate()
        if process.returncode:
            raise CommandError(f"{list(arguments)} exited with status {process.returncode}: {stderr.decode().strip()}")
        return stdout


def stop_process(process: subprocess.Popen[bytes] | None) -> None:
    if process:
        process.kill()
        process.communicate()


class CommandLineClient:
    """Sends statements to one `query` process, which is restarted after a crash or timeout."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.process: subprocess.Popen[bytes] | None = None

    def query_rows(self, sql: str) -> Rows:
        process = self.process = self.process or self.program.start("query", "--format", "json")
        assert process.stdin and process.stdout
        process.stdin.write(f"{sql}\n;".encode())
        process.stdin.flush()
        response = bytearray()
        while not response.endswith(b"\n"):
            is_readable = select.select([process.stdout], [], [], QUERY_TIMEOUT_SECONDS)[0]
            chunk = os.read(process.stdout.fileno(), 1 << 16) if is_readable else b""
            if not chunk:
                reason = f"process exited with status {process.wait()}" if is_readable else "query timed out"
                self.close()
                raise QueryError(reason)
            response += chunk
        return parse_rows(bytes(response))

    def close(self) -> None:
        stop_process(self.process)
        self.process = None
