"""A real OpenSearch with the catalog in it, set up for reading."""

import csv
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from suite.clients import Http, Request
from suite.servers import started

HEAP = "2g"
BULK_ROWS = 5_000
INDEX = {
    # One shard is fastest for many small requests at once, and makes its facet counts exact.
    # The request cache holds whole results, which Shardmill never caches. The cache of filters stays on.
    "settings": {
        "number_of_shards": 1,
        "number_of_replicas": 0,
        "refresh_interval": -1,
        "requests.cache.enable": False,
        "translog.durability": "async",
    },
    "mappings": {
        "dynamic": False,
        "properties": {
            "sku": {"type": "keyword"},
            "brand": {"type": "keyword"},
            "category": {"type": "keyword", "eager_global_ordinals": True},
            # Sorted by a scaled_float, its answers lacked rows.
            "price": {"type": "double"},
            "stock": {"type": "integer"},
        },
    },
}


@contextmanager
def running() -> Iterator[str]:
    with started("opensearch.sh", "OPENSEARCH_URL", OPENSEARCH_HEAP=HEAP) as url:
        yield url.removeprefix("http://")


def bulks(file: Path) -> Iterator[str]:
    with file.open(newline="") as lines:
        rows = ({**row, "price": float(row["price"]), "stock": int(row["stock"])} for row in csv.DictReader(lines))
        actions = (f"{json.dumps({'index': {'_id': row['sku']}})}\n{json.dumps(row)}\n" for row in rows)
        while bulk := "".join(islice(actions, BULK_ROWS)):
            yield bulk


def load(address: str, file: Path) -> None:
    def send(bulk: str) -> None:
        if Http(address).send(Request("POST", "/t/_bulk?filter_path=errors", bulk))["errors"]:
            raise RuntimeError("OpenSearch refused a row")

    Http(address).send(Request("PUT", "/t", json.dumps(INDEX)))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(send, bulks(file)))
    for path in ["/t/_refresh", "/t/_forcemerge?max_num_segments=1", "/t/_refresh"]:
        Http(address).send(Request("POST", path))
