"""The job that measures `shardmill serve`: the cost of each protocol, requests a second, and overload."""

import json
import os
import random
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from suite import opensearch
from suite.clients import Http, Postgres, Rate, Request, under_load
from suite.datasets import DATASETS, Dataset
from suite.jobs import MB, heading, row
from suite.runner import Runner
from suite.timing import Rows, timed

CATALOG = replace(DATASETS["catalog"], rows=500_000)
CORES = os.cpu_count() or 1
CAPACITY = 4 * CORES + 32
"""The queries that may run or wait at once, by default."""
CLIENTS = min(8 * CORES, CAPACITY)
VARIANTS, COMPARED, LATENCY_RUNS = 20_000, 50, 300
SECONDS = 4
# OpenSearch gets faster for as long as the JVM compiles.
OPENSEARCH_WARM_SECONDS = 20
FILTER = "select sku, name, stock from t where brand = $1 and stock < $2 order by price desc, sku limit 10"
FACET = "select category, count(*) as n from t where stock between $1 and $2 group by 1 order by n desc, 1 limit 10"


@dataclass(frozen=True)
class Server:
    http: str
    postgres: str
    pid: int

    def peak_bytes(self) -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) * 1024


@dataclass(frozen=True)
class Side:
    """One engine's form of a workload."""

    requests: list[Request]
    read: Callable[[Any], Any]

    def answers(self, address: str) -> list[Any]:
        client = Http(address)
        return [self.read(client.send(request)) for request in self.requests[:COMPARED]]


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def serving(runner: Runner, folder: str | Path, *flags: str) -> Iterator[Server]:
    http, postgres = free_address(), free_address()
    command: list[str | Path] = [runner.binary, "--store", folder, "serve", "--listen", http, "--postgres", postgres]
    with subprocess.Popen([*command, *flags], stdout=subprocess.DEVNULL) as process:
        try:
            while True:
                try:
                    Http(http).send(sql_request("select count(*) from t"))
                    break
                except OSError, RuntimeError:
                    if process.poll() is not None:
                        raise
                    time.sleep(0.05)
            yield Server(http, postgres, process.pid)
        finally:
            process.terminate()


def sql_request(sql: str, *params: object) -> Request:
    return Request("POST", "/v1/query", json.dumps({"sql": sql, "params": params}))


def search(filters: list[Any], **rest: Any) -> Request:
    body = {"query": {"bool": {"filter": filters}}, "track_total_hits": False, **rest}
    return Request("POST", "/t/_search", json.dumps(body))


def key_look_ups(keys: list[str]) -> tuple[Side, Side]:
    ours = Side([Request("GET", f"/v1/datasets/t/rows/{key}") for key in keys], lambda answer: answer["rows"])
    return ours, Side(
        [Request("GET", f"/t/_doc/{key}") for key in keys], lambda answer: [[*answer["_source"].values()]]
    )


def filters(cases: list[tuple[str, int]]) -> tuple[Side, Side]:
    fields, order = ["sku", "name", "stock"], [{"price": "desc"}, {"sku": "asc"}]
    searches = [
        search([{"term": {"brand": brand}}, {"range": {"stock": {"lt": stock}}}], sort=order, _source=fields)
        for brand, stock in cases
    ]
    return (
        Side([sql_request(FILTER, *case) for case in cases], lambda answer: answer["rows"]),
        Side(searches, lambda answer: [[hit["_source"][name] for name in fields] for hit in answer["hits"]["hits"]]),
    )


def facets(ranges: list[tuple[int, int]]) -> tuple[Side, Side]:
    terms = {"top": {"terms": {"field": "category", "size": 10}}}
    searches = [search([{"range": {"stock": {"gte": low, "lte": high}}}], size=0, aggs=terms) for low, high in ranges]
    return (
        Side([sql_request(FACET, *ends) for ends in ranges], lambda answer: answer["rows"]),
        Side(searches, lambda answer: [[b["key"], b["doc_count"]] for b in answer["aggregations"]["top"]["buckets"]]),
    )


def latency(runner: Runner, folder: Path, server: Server, statements: dict[str, list[str]]) -> None:
    heading("One query at a time, median ms", "query", "in process", "HTTP", "Postgres", "most added")
    http, postgres = Http(server.http), Postgres(server.postgres)
    with runner.session(folder) as in_process:
        ways: list[Callable[[str], Rows]] = [
            in_process,
            lambda sql: http.send(sql_request(sql))["rows"],
            postgres.query,
        ]
        for name, variants in statements.items():
            # In turns, so that a slow moment falls on all. Each has its own spelling, so none finds another's plan.
            turns = [[timed(partial(way, f"{sql} /* {n} */")) for n, way in enumerate(ways)] for sql in variants]
            for (_, expected), (_, by_http), (_, by_postgres) in turns:
                runner.compare(f"{name} over HTTP", "in process", by_http, expected)
                runner.compare(f"{name} over Postgres", "in process", by_postgres, [[*map(str, r)] for r in expected])
            own, *served = (1000 * median(seconds for seconds, _ in runs) for runs in zip(*turns, strict=True))
            row(name, *(f"{ms:.2f}" for ms in [own, *served]), f"{max(served) - own:+.2f}")


def scaled(runner: Runner, seconds: int) -> int:
    return max(1, round(seconds * min(1, runner.scale)))


def measure(runner: Runner, name: str, address: str, side: Side, warm_seconds: int) -> tuple[Rate, list[Any]]:
    under_load(address, reversed(side.requests), CLIENTS, scaled(runner, warm_seconds))
    rate = under_load(address, side.requests, CLIENTS, scaled(runner, SECONDS))
    runner.compare(f"failed requests among {name} to {address}", "expected", rate.failed, 0)
    return rate, side.answers(address)


def throughput(runner: Runner, server: Server, workloads: dict[str, tuple[Side, Side]]) -> None:
    ours = {name: measure(runner, name, server.http, side, 1) for name, (side, _) in workloads.items()}
    theirs = {}
    if runner.peers:
        with opensearch.running() as address:
            opensearch.load(address, runner.input(CATALOG))
            for name, (_, side) in workloads.items():
                theirs[name] = measure(runner, name, address, side, OPENSEARCH_WARM_SECONDS)
    heading(f"Requests a second from {CLIENTS} clients (p99 ms)", "request", "shardmill", "opensearch", "ratio")
    for name, (rate, answers) in ours.items():
        cells = ["", ""]
        if name in theirs:
            peer, expected = theirs[name]
            for answer, wanted in zip(answers, expected, strict=True):
                runner.compare(name, "opensearch", answer, wanted)
            cells = [f"{peer.per_second:,.0f} ({peer.p99_ms:.1f})", f"{rate.per_second / peer.per_second:.2f}"]
        row(name, f"{rate.per_second:,.0f} ({rate.p99_ms:.1f})", *cells)


def overload(runner: Runner, folder: Path, requests: list[Request]) -> None:
    heading("Overload with facet counts", "clients", "answered a second", "429", "other failures", "peak MB")
    with serving(runner, folder, f"--max-connections={20 * CAPACITY}") as server:
        for clients in [CAPACITY, 10 * CAPACITY]:
            rate = under_load(server.http, requests, clients, scaled(runner, SECONDS), sheds=True)
            runner.compare("failures other than 429 under overload", "expected", rate.failed, 0)
            peak = f"{server.peak_bytes() / MB:.0f}"
            row(str(clients), f"{rate.per_second:,.0f}", f"{rate.shed:,}", str(rate.failed), peak)


def spelt_out(sql: str, *values: object) -> str:
    return re.sub(r"\$(\d)", lambda match: repr(values[int(match[1]) - 1]), sql)


def serve(runner: Runner, _: list[Dataset]) -> None:
    folder, draw = runner.work / "serve", random.Random(1)
    shutil.rmtree(folder, ignore_errors=True)
    runner.shardmill(folder, "load", "t", runner.input(CATALOG), "--key=sku")
    with runner.session(folder) as query:
        keys, brands = (
            draw.choices([value for (value,) in query(f"select distinct {name} from t order by 1")], k=VARIANTS)
            for name in ["sku", "brand"]
        )
    cases = [(brand, draw.randrange(100, 500)) for brand in brands]
    ranges = [(draw.randrange(150), draw.randrange(350, 500)) for _ in range(VARIANTS)]
    workloads = {"key look-up": key_look_ups(keys), "selective filter": filters(cases), "facet counts": facets(ranges)}
    runs = max(10, scaled(runner, LATENCY_RUNS))
    statements = {
        "key look-up": [spelt_out("select name, stock from t where sku = $1", key) for key in keys[:runs]],
        "selective filter": [spelt_out(FILTER, *case) for case in cases[:runs]],
        "facet counts": [spelt_out(FACET, *ends) for ends in ranges[:runs]],
    }
    with serving(runner, folder) as server:
        latency(runner, folder, server, statements)
        throughput(runner, server, workloads)
    overload(runner, folder, workloads["facet counts"][0].requests)
    shutil.rmtree(folder)
