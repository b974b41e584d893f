"""Starts the engines, and keeps their inputs, tables and last results."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from suite.datasets import Dataset
from suite.timing import Rows, same

BENCH = Path(__file__).resolve().parent.parent
SHARDMILL = "shardmill"


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_bytes: int
    output: bytes


def run_process(command: Sequence[str | Path], stdin: bytes = b"", env: dict[str, str] | None = None) -> Finished:
    start = time.perf_counter()
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=BENCH, env=env, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        assert process.stdin and process.stdout and process.stderr
        process.stdin.write(stdin)
        process.stdin.close()
        output, notes = process.stdout.read(), process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} ended with status {process.returncode}:\n{notes.decode()}")
    return Finished(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output)


def build(target: str) -> Path:
    """Builds a program of the workspace for release."""
    command = ["cargo", "build", "--workspace", "--release", target, "--message-format=json-render-diagnostics"]
    messages = subprocess.run(command, cwd=BENCH.parent, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return Path(next(filter(None, (json.loads(message).get("executable") for message in messages))))


def settle(*files: Path) -> None:
    """Puts the files in the page cache, and waits until no earlier job's writes are left for the disk."""
    for file in files:
        with file.open("rb") as content:
            while content.read(1 << 20):
                pass
    os.sync()


@dataclass(frozen=True)
class Loaded:
    seconds: float
    peak_bytes: int
    stored_bytes: int


@dataclass
class Runner:
    binary: Path
    python: Path
    work: Path
    scale: float
    repeat: int
    peers: tuple[str, ...]
    reuse_peers: bool
    differences: list[str] = field(default_factory=list)
    loaded: set[Path] = field(default_factory=set)
    """The folders whose tables this run has made."""

    def input(self, dataset: Dataset) -> Path:
        if dataset.file:
            return dataset.file
        rows = max(1, round(dataset.rows * self.scale))
        path = self.work / "inputs" / f"{dataset.name}-{rows}{dataset.suffix}"
        if not path.exists():
            print(f"making {path}", file=sys.stderr)
            path.parent.mkdir(parents=True, exist_ok=True)
            run_process([self.python, "-m", "suite.inputs", dataset.name, str(rows), path])
        return path

    def folder(self, engine: str, dataset: Dataset) -> Path:
        return self.work / "tables" / f"{self.input(dataset).name}-{engine}"

    def shardmill(self, folder: str | Path, *arguments: str | Path) -> Finished:
        return run_process([self.binary, "--store", folder, *arguments])

    def peer(self, peer: str, folder: Path, **request: Any) -> Finished:
        folder.mkdir(parents=True, exist_ok=True)
        stdin = json.dumps({"peer": peer, "folder": folder, **request}, default=str).encode()
        return run_process([self.python, "-m", "suite.peers"], stdin)

    def remembered(self, key: object, measure: Callable[[], Any]) -> Any:
        """A peer's result: measured now, unless the last one may be reused."""
        path = self.work / "results" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.json"
        if not (self.reuse_peers and path.exists()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(measure()))
        return json.loads(path.read_text())

    def load(self, engine: str, dataset: Dataset) -> Loaded:
        file, folder = self.input(dataset), self.folder(engine, dataset)
        shutil.rmtree(folder, ignore_errors=True)
        settle(file)
        if engine == SHARDMILL:
            finished = self.shardmill(folder, "load", "t", file)
            seconds = finished.seconds
        else:
            finished = self.peer(engine, folder, load=file)
            seconds = json.loads(finished.output)[0]
        self.loaded.add(folder)
        return Loaded(seconds, finished.peak_bytes, sum(f.stat().st_size for f in folder.rglob("*") if f.is_file()))

    def table(self, engine: str, dataset: Dataset) -> Path:
        """The folder of a loaded table. Shardmill's is never one that another build left."""
        folder = self.folder(engine, dataset)
        if folder not in self.loaded and (engine == SHARDMILL or not folder.exists()):
            self.load(engine, dataset)
        return folder

    @contextmanager
    def session(self, folder: Path) -> Iterator[Callable[[str], Rows]]:
        """One long-lived `shardmill query`, which is sent statements on stdin."""
        command: list[str | Path] = [self.binary, "--store", folder, "query", "--format", "json"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

            def run(sql: str) -> Rows:
                assert process.stdin and process.stdout
                process.stdin.write(f"{sql};".encode())
                process.stdin.flush()
                answer = json.loads(process.stdout.readline())
                if "error" in answer:
                    sys.exit(f"failed: {sql}")
                return list(answer["rows"])

            yield run

    def compare(self, what: str, peer: str, ours: Any, theirs: Any) -> None:
        if not same(ours, theirs):
            self.differences.append(f"{what}\n  shardmill: {str(ours)[:300]}\n  {peer}: {str(theirs)[:300]}")
