"""Shardmill's Spark driver: runs each task of a round as `shardmill task -` on an executor.

It knows nothing of what a task does. Requests come, and events go, as JSON lines on a Unix socket, and it ends
when that closes.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from pyspark import AccumulatorParam, SparkContext, SparkFiles, TaskContext
from pyspark.accumulators import Accumulator

GROUP = "shardmill"
LAST_WORDS_BYTES = 4000
POLL_SECONDS = 0.05

Result = tuple[int, str]


class Round(NamedTuple):
    """What every executor needs."""

    binary: str
    variables: dict[str, str]
    order: str
    folder: str | None
    progress_address: tuple[str, int]
    token: str


class Appending(AccumulatorParam[list[Result]]):
    """Unlike `collect`, an accumulator brings each result to the driver as soon as its task has succeeded."""

    def zero(self, value: list[Result]) -> list[Result]:
        return []

    def addInPlace(self, value1: list[Result], value2: list[Result]) -> list[Result]:
        value1.extend(value2)
        return value1


def run_task(shared: Any, results: Accumulator[list[Result]], numbered: tuple[int, str]) -> None:
    """Runs on an executor. The child ends when its stdin closes, so it cannot outlive this process."""
    (number, task), job, context = numbered, Round(*shared.value), TaskContext.get()
    assert context is not None
    with tempfile.TemporaryFile() as errors, socket.socket(type=socket.SOCK_DGRAM) as progress:
        with subprocess.Popen(
            [os.path.abspath(SparkFiles.get(job.binary)), "task", "-"],
            cwd=job.folder and SparkFiles.get(job.folder),
            env={**os.environ, **job.variables, "RAYON_NUM_THREADS": str(context.cpus())},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as child:
            assert child.stdin is not None and child.stdout is not None
            with contextlib.suppress(BrokenPipeError):
                child.stdin.write(f"{job.order}\n{task}\n".encode())
                child.stdin.flush()
            line = b""
            for line in child.stdout:
                if line.startswith(b'{"work"'):
                    # Only numbers, and nothing rests on them: if they cannot pass, progress moves task by task.
                    with contextlib.suppress(OSError):
                        progress.sendto(f"{job.token} {number} ".encode() + line, job.progress_address)
            status = child.wait()
        if status != 0:
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - LAST_WORDS_BYTES))
            said = errors.read().decode(errors="replace").strip().removeprefix("error: ")
            place = f"task {number} has failed {context.attemptNumber() + 1} times, last on {socket.gethostname()}"
            message = f"{place}: {said or f'it ended with status {status}'}"
            # In hexadecimal it passes through Python's and Java's stack traces unchanged.
            raise RuntimeError(f"{message} <{job.token} {message.encode().hex()}>")
    results.add([(number, line.decode().strip())])


class Driver:
    def __init__(self, channel: socket.socket, binary: str, variables: dict[str, str]) -> None:
        self.channel, self.variables, self.sending = channel, variables, threading.Lock()
        self.cancelled = threading.Event()
        self.spark = SparkContext()
        self.spark.addFile(os.path.realpath(binary))
        self.binary = os.path.basename(os.path.realpath(binary))

    def send(self, line: str) -> None:
        with self.sending, contextlib.suppress(OSError):
            self.channel.sendall(f"{line}\n".encode())

    def ship(self, folder: str, files: list[str]) -> str:
        """Returns the name under which executors find the folder."""
        name = f"program-{secrets.token_hex(8)}"
        archive = os.path.join(os.path.dirname(sys.argv[1]), f"{name}.tgz")
        # Spark keeps the files' modes only in a gzipped archive.
        with tarfile.open(archive, "w:gz", compresslevel=0, dereference=True) as packed:
            for file in files:
                packed.add(os.path.join(folder, file), file)
        self.spark.addArchive(f"{archive}#{name}")
        return name

    def run_round(self, order: str, tasks: list[str], program: tuple[str, list[str]] | None) -> None:
        token, failure = secrets.token_hex(16), None
        try:
            self.run_tasks(token, order, tasks, self.ship(*program) if program and program[1] else None)
        except Exception as error:  # noqa: BLE001
            ours = re.search(f"<{token} ([0-9a-f]+)>", str(error))
            lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("\t")]
            failure = bytes.fromhex(ours[1]).decode() if ours else "Spark has given up: " + "\n  | ".join(lines[:20])
        self.send(json.dumps({"ended": failure}))

    def run_tasks(self, token: str, order: str, tasks: list[str], folder: str | None) -> None:
        host = self.spark.getConf().get("spark.driver.host") or "localhost"
        with socket.socket(type=socket.SOCK_DGRAM) as progress:
            with contextlib.suppress(OSError):
                progress.bind((self.spark.getConf().get("spark.driver.bindAddress") or host, 0))
            progress.settimeout(POLL_SECONDS)
            job = Round(self.binary, self.variables, order, folder, (host, progress.getsockname()[1]), token)
            shared, results = self.spark.broadcast(tuple(job)), self.spark.accumulator([], Appending())
            finished: set[int] = set()
            is_over = threading.Event()

            def relay() -> None:
                is_last = False
                while not is_last:
                    is_last = is_over.is_set()
                    if self.cancelled.is_set():
                        self.spark.cancelJobGroup(GROUP)
                    with contextlib.suppress(OSError, ValueError):
                        sender, number, figures = progress.recv(1 << 16).decode().split(" ", 2)
                        if sender == token and int(number) in range(len(tasks)):
                            self.send(json.dumps({"running": [int(number), json.loads(figures)]}))
                    while results.value:
                        task, result = results.value.pop(0)
                        if task not in finished:
                            finished.add(task)
                            self.send(f'{{"done":[{task},{result}]}}')

            relaying = in_background(relay)
            try:
                self.spark.setJobGroup(GROUP, f"{len(tasks)} tasks of shardmill", interruptOnCancel=True)
                numbered = self.spark.parallelize(list(enumerate(tasks)), len(tasks))
                numbered.foreach(functools.partial(run_task, shared, results))
            finally:
                is_over.set()
                relaying.join()
                shared.destroy()
            if len(finished) < len(tasks):
                raise RuntimeError(f"only {len(finished)} of {len(tasks)} results have arrived")


def in_background(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def main() -> None:
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect(sys.argv[1])
        requests = map(json.loads, channel.makefile(encoding="utf-8"))
        driver = Driver(channel, **next(requests)["start"])
        try:
            for request in requests:
                if "round" in request:
                    driver.cancelled.clear()
                    in_background(functools.partial(driver.run_round, **request["round"]))
                else:
                    driver.cancelled.set()
        finally:
            driver.spark.stop()


if __name__ == "__main__":
    main()
