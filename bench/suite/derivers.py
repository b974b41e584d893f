"""Adds a column in one peer: python -m suite.derivers, with a request on stdin and the result on stdout, in JSON."""

import json
import sys
from pathlib import Path
from typing import Any

from suite.peers import ClickHouse, DuckDB
from suite.timing import timed

COUNTS = "select d, count(*) from t group by d order by d"
SAMPLE_ROWS = 100_000
FEW_VALUES = 20_000


def load_with_dictionaries(peer: ClickHouse, file: Path) -> None:
    """As an expert would declare the table: text that repeats is LowCardinality."""
    source, columns = peer.source(file), []
    for name, kind, *_ in peer.run(f"describe {source}"):
        distinct = f"select uniq(`{name}`) from (select `{name}` from {source} limit {SAMPLE_ROWS})"
        repeats = kind == "String" and peer.run(distinct)[0][0] < FEW_VALUES
        columns.append(f"`{name}` {'LowCardinality(String)' if repeats else kind}")
    peer.run(f"create table t ({', '.join(columns)}) engine MergeTree order by tuple() settings fsync_after_insert = 1")
    peer.run(f"insert into t select * from {source}")
    peer.run("optimize table t final")


def in_clickhouse(folder: Path, file: Path, expression: str, repeat: int) -> Any:
    peer = ClickHouse(folder)
    load_with_dictionaries(peer, file)
    peer.run("set mutations_sync = 1")
    add = f"alter table t add column d String materialized {expression}; alter table t materialize column d"
    times = []
    for _ in range(repeat):
        peer.run("alter table t drop column if exists d")
        times.append(timed(lambda: peer.run(add))[0])
    return min(times), peer.run(COUNTS)


def in_duckdb(folder: Path, file: Path, expression: str, repeat: int) -> Any:
    peer = DuckDB(folder)
    peer.load(file)
    add = f"alter table t add column d varchar; update t set d = {expression}; checkpoint"
    times = []
    for _ in range(repeat):
        peer.run("alter table t drop column if exists d; checkpoint")
        times.append(timed(lambda: peer.run(add))[0])
    return min(times), peer.run(COUNTS)


def in_lance(folder: Path, file: Path, expression: str, repeat: int) -> Any:
    import lance
    from pyarrow import csv

    table = lance.write_dataset(csv.open_csv(file, parse_options=csv.ParseOptions(delimiter="\t")), str(folder / "t"))
    times = []
    for _ in range(repeat):
        if "d" in table.schema.names:
            table.drop_columns(["d"])
        times.append(timed(lambda: table.add_columns({"d": expression}))[0])
    counts = table.to_table(columns=["d"])["d"].value_counts().to_pylist()
    return min(times), sorted([count["values"], count["counts"]] for count in counts)


if __name__ == "__main__":
    request = json.load(sys.stdin)
    measure = {"clickhouse": in_clickhouse, "duckdb": in_duckdb, "lance": in_lance}[request["peer"]]
    json.dump(measure(Path(request["folder"]), Path(request["file"]), request["sql"], request["repeat"]), sys.stdout)
