"""Times one job in one peer: python -m suite.peers, with a request on stdin and the result on stdout, in JSON.

The peer's start-up is not counted. Both peers use all cores and make a load durable, as Shardmill does.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from suite.timing import Rows, timed, warm

# A sum of row hashes, so that the order of rows does not matter.
FINGERPRINT = "select count(*), sum(hash(r)) from {} r"


def literal(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


class DuckDB:
    def __init__(self, folder: Path) -> None:
        import duckdb

        self.database = duckdb.connect(folder / "t.duckdb", config={"storage_compatibility_version": "latest"})
        self.run("set enable_progress_bar = false; set timezone = 'UTC'")

    def run(self, sql: str) -> Rows:
        return [list(row) for row in self.database.execute(sql).fetchall()]

    def source(self, file: Path) -> str:
        if file.suffix == ".jsonl":
            # Left to itself it would keep the sparse input as one map, not as columns.
            return f"read_json({literal(file)}, map_inference_threshold = -1, field_appearance_threshold = 0)"
        return literal(file)

    def load(self, file: Path) -> None:
        self.run(f"create table t as from {self.source(file)}; checkpoint")


class ClickHouse:
    def __init__(self, folder: Path) -> None:
        from chdb.session import Session

        self.session = Session(str(folder / "clickhouse"))
        # Nullable columns are slower, and the condition cache would remember the timed filters' results.
        self.run("set schema_inference_make_columns_nullable = 0, use_query_condition_cache = 0")
        self.run("set input_format_try_infer_exponent_floats = 1")
        self.run(f"set max_insert_threads = {os.cpu_count()}, output_format_json_quote_64bit_integers = 0")

    def run(self, sql: str) -> Rows:
        lines = self.session.query(sql.replace("array_has(", "has("), "JSONCompactEachRow").bytes().splitlines()
        return [json.loads(line) for line in lines]

    def source(self, file: Path) -> str:
        format_name = {".csv": "CSVWithNames", ".tsv": "TSVWithNames", ".jsonl": "JSONEachRow"}[file.suffix]
        return f"file({literal(file)}, {format_name})"

    def load(self, file: Path) -> None:
        engine = "engine = MergeTree order by tuple() settings fsync_after_insert = 1"
        self.run(f"create table t {engine} as select * from {self.source(file)}")


def answer(request: dict[str, Any]) -> Any:
    peer = DuckDB(Path(request["folder"])) if request["peer"] == "duckdb" else ClickHouse(Path(request["folder"]))
    match request:
        case {"load": file}:
            return timed(lambda: peer.load(Path(file)))
        case {"queries": queries}:
            return [warm(peer.run, sql) for sql in queries]
        case {"export": file}:
            return timed(lambda: peer.run(f"copy t to {literal(file)}"))
        case {"sql": sql, "file": file}:
            return timed(lambda: peer.run(sql.format(peer.source(Path(file)))))
        case {"compare": files}:
            return [peer.run(FINGERPRINT.format(peer.source(Path(file)))) for file in files]
        case {"pyarrow": file} if isinstance(peer, DuckDB):
            import pyarrow.parquet

            peer.database.register("through_pyarrow", pyarrow.parquet.read_table(file))
            return [peer.run(FINGERPRINT.format(table)) for table in (literal(file), "through_pyarrow")]
    raise ValueError(f"unknown request {request}")


if __name__ == "__main__":
    json.dump(answer(json.load(sys.stdin)), sys.stdout, default=str)
