"""The jobs that measure `shardmill stream`: draining a topic beside OpenSearch and kcat, and a soak."""

import json
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from suite import opensearch
from suite.clients import Http, Request
from suite.datasets import DATASETS, Dataset
from suite.jobs import MB, heading, row
from suite.runner import Runner, run_process
from suite.servers import started
from suite.timing import timed

BULK_BYTES = 5_000_000
# OpenSearch would take minutes for a whole topic, so it gets this much, after as much again to warm up on.
OPENSEARCH_BYTES = 60_000_000
INDEX = {"settings": {"number_of_shards": os.cpu_count(), "number_of_replicas": 0, "mapping.total_fields.limit": 10000}}
SOAK_SECONDS, SOAK_RATE, SOAK_PARTS = 1200, 1000, 5
TIMESTAMP = re.compile(rb'"timestamp": ?"[^"]*"')
RECENT = "select rulesetPath, avg(duration) from t where timestamp > now() - interval '1 minute' group by 1"


def bulks(file: Path) -> Iterator[list[str]]:
    with file.open() as lines:
        while bulk := lines.readlines(BULK_BYTES):
            yield bulk


def opensearch_rate(address: str, name: str, file: Path) -> float:
    """Of ready-made bodies from as many clients as there are cores, with its default mappings and durability."""

    def send(body: str) -> None:
        if Http(address).send(Request("POST", f"/{name}/_bulk?filter_path=errors", body))["errors"]:
            raise RuntimeError("OpenSearch refused an event")

    taken = list(islice(bulks(file), 2 * OPENSEARCH_BYTES // BULK_BYTES))
    bodies, half = ["".join(f'{{"index":{{}}}}\n{line}' for line in bulk) for bulk in taken], len(taken) // 2
    Http(address).send(Request("PUT", f"/{name}", json.dumps(INDEX)))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(send, bodies[:half]))
        began = time.perf_counter()
        list(pool.map(send, bodies[half:]))
        seconds = time.perf_counter() - began
    Http(address).send(Request("DELETE", f"/{name}"))
    return sum(map(len, taken[half:])) / seconds


def stream(runner: Runner, _: list[Dataset]) -> None:
    columns = "topic (events, MB)", "shardmill (peak MB)", "kcat reading", "OpenSearch", "ratio"
    files = {name: runner.input(DATASETS[name]) for name in ["decisions", "events"]}
    theirs = {}
    if runner.peers:
        with opensearch.running() as address:
            theirs = {name: opensearch_rate(address, name, file) for name, file in files.items()}
    heading("Draining a Kafka topic, events a second", *columns)
    folder = runner.work / "stream"
    with started("kafka.sh", "KAFKA_BROKER") as address:
        for name, file in files.items():
            kcat = ["kcat", "-b", address, "-t", name]
            run_process([*kcat, "-P", "-l", file])
            count, runs = sum(map(len, bulks(file))), []
            for _run in range(runner.repeat):
                shutil.rmtree(folder, ignore_errors=True)
                runs.append(runner.shardmill(folder, "stream", "t", f"kafka://{address}/{name}", "--until-caught-up"))
            with runner.session(folder) as run:
                runner.compare(f"the events of {name}", "its file", run("select count(*) from t"), [[count]])
            # Without these it rests for a second whenever its queue has been full.
            reading = [*kcat, "-C", "-e", "-q", "-f", "", "-Xfetch.wait.max.ms=10", "-Xqueued.min.messages=10000000"]
            reading += ["-Xqueued.max.messages.kbytes=2000000"]
            limit = min(run_process(reading).seconds for _ in range(runner.repeat))
            best = min(runs, key=lambda run: run.seconds)
            ours, peer = count / best.seconds, theirs.get(name)
            row(
                f"{name} ({count:,}, {file.stat().st_size / MB:.0f})",
                f"{ours:,.0f} ({best.peak_bytes / MB:.0f})",
                f"{count / limit:,.0f}",
                *([f"{peer:,.0f}", f"{ours / peer:.1f}"] if peer else ["", ""]),
            )
    shutil.rmtree(folder)


def produce(address: str, file: Path, stop: threading.Event, sent: list[tuple[float, int]]) -> None:
    """Notes when each tenth of a second's events were handed over, and how many there have been."""
    with subprocess.Popen(["kcat", "-b", address, "-t", "soak", "-P", "-z", "lz4"], stdin=subprocess.PIPE) as kcat:
        assert kcat.stdin
        with file.open("rb") as all_lines:
            lines, began = cycle(list(islice(all_lines, 20_000))), time.monotonic()
        while not stop.wait(max(0, began + len(sent) / 10 - time.monotonic())):
            now = f'"timestamp":"{datetime.now(UTC):%FT%T.%fZ}"'.encode()
            kcat.stdin.write(b"".join(TIMESTAMP.sub(now, line, 1) for line in islice(lines, SOAK_RATE // 10)))
            kcat.stdin.flush()
            sent.append((time.monotonic(), (len(sent) + 1) * SOAK_RATE // 10))


def soak(runner: Runner, _: list[Dataset]) -> None:
    columns = "until minute", "rows", "memory MB", "delay s, median", "delay s, most", "query ms, median"
    heading(f"{SOAK_RATE:,} decisions a second", *columns)
    folder, stop = runner.work / "soak", threading.Event()
    sent: list[tuple[float, int]] = []
    shutil.rmtree(folder, ignore_errors=True)
    with started("kafka.sh", "KAFKA_BROKER") as address, ThreadPoolExecutor(1) as pool:
        pool.submit(produce, address, runner.input(DATASETS["decisions"]), stop, sent)
        time.sleep(3)
        command: list[str | Path] = [runner.binary, "--store", folder, "stream", "t", f"kafka://{address}/soak"]
        with subprocess.Popen([*command, "--time", "timestamp"], stdout=subprocess.DEVNULL) as process:
            try:
                time.sleep(5)
                for part in range(1, SOAK_PARTS + 1):
                    seconds = SOAK_SECONDS * runner.scale / SOAK_PARTS
                    row(f"{part * seconds / 60:.1f}", *watch_soak(runner, folder, process.pid, sent, seconds))
            finally:
                stop.set()
                process.terminate()
    shutil.rmtree(folder)


def watch_soak(runner: Runner, folder: Path, pid: int, sent: list[tuple[float, int]], seconds: float) -> list[str]:
    """The delay is the age of the oldest event that a query does not see."""
    until, times, memory, rows = time.monotonic() + seconds, [], [], 0
    delays: list[float] = []
    with runner.session(folder) as run:
        while not delays or time.monotonic() < until:
            asked = time.monotonic()
            rows = run("select count(*) from t")[0][0]
            times.append(timed(partial(run, RECENT))[0])
            delays.append(max(0, asked - next((at for at, count in sent if count > rows), asked)))
            memory.append(int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024)
            time.sleep(0.37)
    figures = f"{median(delays):.2f}", f"{max(delays):.2f}", f"{1000 * median(times):.1f}"
    return [f"{rows:,}", f"{median(memory) / MB:.0f}", *figures]
