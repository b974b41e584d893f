"""A first sync to OpenSearch, beside posting the same documents from ready-made bulk bodies."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

from suite import opensearch
from suite.clients import Http, Request
from suite.datasets import Dataset
from suite.jobs import heading, row
from suite.runner import Runner

CATALOG = Dataset("catalog", ".csv", 300_000)
REQUESTS_AT_A_TIME = 4
ROUNDS = 3


def post(address: str, index: str, definition: Any, bodies: list[str]) -> float:
    def send(body: str) -> None:
        if Http(address).send(Request("POST", f"/{index}/_bulk?filter_path=errors", body))["errors"]:
            raise RuntimeError("OpenSearch refused a row")

    started = time.perf_counter()
    Http(address).send(Request("PUT", f"/{index}", json.dumps(definition)))
    with ThreadPoolExecutor(REQUESTS_AT_A_TIME) as pool:
        list(pool.map(send, bodies))
    return time.perf_counter() - started


def count(address: str, index: str) -> int:
    Http(address).send(Request("POST", f"/{index}/_refresh"))
    return int(Http(address).send(Request("GET", f"/{index}/_count"))["count"])


def sync(runner: Runner, _: list[Dataset]) -> None:
    folder = runner.work / "sync"
    shutil.rmtree(folder, ignore_errors=True)
    store, exported = folder / "store", folder / "t.jsonl"
    runner.shardmill(store, "load", "t", runner.input(CATALOG), "--key", "sku")
    runner.shardmill(store, "export", "t", exported)
    with exported.open() as lines:
        documents = [f"{json.dumps({'index': {'_id': json.loads(line)['sku']}})}\n{line}" for line in lines]
    rest = iter(documents)
    bodies = list(iter(lambda: "".join(islice(rest, opensearch.BULK_ROWS)), ""))

    ours, theirs = [], []
    with opensearch.running() as address:
        # They take turns, and the best of each counts, since the server is slow until its JIT has warmed up.
        for turn in range(ROUNDS):
            synced, posted = f"synced{turn}", f"posted{turn}"
            ours.append(runner.shardmill(store, "sync", "t", f"opensearch://{address}/{synced}").seconds)
            runner.compare("the synced documents", "expected", [[count(address, synced)]], [[len(documents)]])
            [made] = Http(address).send(Request("GET", f"/{synced}/_mapping")).values()
            theirs.append(post(address, posted, {**made, "settings": {"number_of_replicas": 0}}, bodies))
            runner.compare("the posted documents", "expected", [[count(address, posted)]], [[len(documents)]])
    heading("A first sync to OpenSearch, in rows a second", "rows", "sync", "ready-made bulk bodies", "share")
    rates = [f"{len(documents) / min(seconds):,.0f}" for seconds in (ours, theirs)]
    row(f"{len(documents):,}", *rates, f"{min(theirs) / min(ours):.0%}")
    shutil.rmtree(folder)
