"""Merges changes in a peer: python -m suite.mergers, with a request on stdin and the result on stdout, in JSON.

The peer's start-up is not counted. The changes name only keys that exist, so DuckDB needs no more than an UPDATE.
"""

import json
import sys
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from suite.peers import DuckDB, literal
from suite.timing import timed


def write_changes(catalog: str, path: str) -> None:
    """A new price and stock for one key in a hundred, in random order."""
    keys = csv.read_csv(catalog, convert_options=csv.ConvertOptions(include_columns=["sku"]))["sku"]
    random, rows = np.random.default_rng(0), max(1, len(keys) // 100)
    chosen = keys.take(random.choice(len(keys), rows, replace=False))
    changes = {"sku": chosen, "price": random.integers(99, 99_999, rows) / 100, "stock": random.integers(0, 500, rows)}
    csv.write_csv(pa.table(changes), path, csv.WriteOptions(quoting_style="none"))


def merge_in_duckdb(folder: str, file: str) -> tuple[float, list[Any]]:
    peer = DuckDB(Path(folder))
    sql = f"update t set price = c.price, stock = c.stock from {literal(file)} c where t.sku = c.sku; checkpoint"
    return timed(lambda: peer.run(sql))[0], peer.run("select count(*), sum(price), sum(stock) from t")[0]


def merge_in_lance(folder: str, file: str) -> tuple[float, list[Any]]:
    merge = lance.dataset(folder).merge_insert("sku").when_matched_update_all()
    seconds, _ = timed(lambda: merge.execute(csv.read_csv(file)))
    table = lance.dataset(folder).to_table(columns=["price", "stock"])
    return seconds, [len(table), *(pc.sum(column).as_py() for column in table.columns)]


def answer(request: dict[str, str]) -> Any:
    match request:
        case {"catalog": catalog, "changes": path}:
            write_changes(catalog, path)
        case {"peer": "duckdb", "folder": folder, "load": file}:
            Path(folder).mkdir(parents=True)
            DuckDB(Path(folder)).load(Path(file))
        case {"peer": "lance", "folder": folder, "load": file}:
            lance.write_dataset(csv.open_csv(file), folder).create_scalar_index("sku", "BTREE")
        case {"peer": peer, "folder": folder, "merge": file}:
            return (merge_in_lance if peer == "lance" else merge_in_duckdb)(folder, file)
        case _:
            raise ValueError(f"unknown request {request}")
    return None


if __name__ == "__main__":
    json.dump(answer(json.load(sys.stdin)), sys.stdout)
