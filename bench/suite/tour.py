"""Times every command on awkward inputs, through each interface, to show whichever is out of line. It has no peer."""

import os
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from suite.clients import Http, Postgres
from suite.datasets import Dataset
from suite.jobs import heading, row
from suite.runner import Runner, settle
from suite.serve import serving, sql_request
from suite.servers import environment_of
from suite.shapes import SHAPES, Shape
from suite.timing import timed

GROUPING = "select s, count(*), sum(n) from t group by 1 order by 2 desc, 1 limit 10"
SOME_ROWS = "select * from t where n = 7 limit 100"
LENGTH = "jq -c '{id, value: (.row.s | length)}'"

Times = Iterator[tuple[str, float]]


def source_of(runner: Runner, shape: Shape) -> tuple[Path, int]:
    rows = max(10, round(shape.rows * runner.scale))
    folder = runner.work / "inputs" / f"{shape.name}-{rows}"
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        shape.write(unfinished, rows)
        unfinished.rename(folder)
    settle(*folder.iterdir())
    return folder, rows


def visit(runner: Runner, shape: Shape, store: str | Path, work: Path) -> Times:
    def run(*arguments: str | Path) -> float:
        return runner.shardmill(store, *arguments).seconds

    def changes(column: str, keys: range) -> Path:
        (work / "changes.csv").write_text(f"k,{column}\n" + "".join(f"{key},{key % 13}\n" for key in keys))
        return work / "changes.csv"

    source, rows = source_of(runner, shape)
    load: list[str | Path] = ["load", "t", source, "--key", "k", *shape.flags]
    yield "load", run(*load)
    yield "load again", run(*load)
    for version in range(round(shape.versions * runner.scale)):
        run("load", "t", changes("n", range(rows + version, rows + version + 1)))
    for layer in range(round(shape.layers * runner.scale)):
        run("update", "t", changes(f"extra{layer}", range(layer, rows, 500)))

    yield "query: one key", run("query", "select * from t where k = 5")
    yield "query: 100 rows", run("query", SOME_ROWS)
    yield "query: grouping", run("query", GROUPING)
    with serving(runner, store) as server:
        http, postgres = Http(server.http), Postgres(server.postgres)
        http.send(sql_request(SOME_ROWS))
        yield "HTTP: 100 rows", timed(lambda: http.send(sql_request(SOME_ROWS.replace("7", "8"))))[0]
        yield "Postgres: 100 rows", timed(lambda: postgres.query(SOME_ROWS.replace("7", "9")))[0]
    for command in ["describe", "history", "status"]:
        yield command, run(command, "t")
    yield "update 1%", run("update", "t", changes("n", range(0, rows, 100)))
    yield "derive --sql", run("derive", "t", "upper", "--sql", "upper(s)")
    yield "derive --exec", run("derive", "t", "length", "--exec", LENGTH, "--from", "s")
    yield "delete", run("delete", "t", "--where", "n = 3")
    yield "diff", run("diff", "t", "1")
    yield "export Parquet", run("export", "t", work / "t.parquet")
    yield "export 10,000 as JSON", run("export", "select * from t limit 10000", work / "t.jsonl")
    yield "sync to Parquet", run("sync", "t", f"{work}/lake")
    yield "compact", run("compact", "t")
    yield "alter", run("alter", "t", "--rename", "upper=capitals")
    yield "verify", run("verify", "t")
    yield "rollback", run("rollback", "t", "1")
    yield "load --replace", run(*load, "--replace", "--as-of", datetime.now(UTC).isoformat())
    yield "gc", run("gc", "t", "--keep", "0")
    yield "drop", run("drop", "t", "--yes")

    text = f"text = {list(shape.flags[1:])}\n" if shape.flags else ""
    (work / "shardmill.toml").write_text(f"[datasets.t]\nload = ['{source}']\nkey = ['k']\n{text}")
    yield "run", run("run", work)
    yield "run again", run("run", work)
    run("drop", "t", "--yes")


def tour_of(runner: Runner, place: str, bucket: str | None) -> None:
    columns = []
    for shape in SHAPES:
        with TemporaryDirectory(dir=runner.work) as work:
            columns.append(dict(visit(runner, shape, bucket or Path(work, "store"), Path(work))))
    heading(f"Every command {place}, ms, one run", "command", *(shape.name for shape in SHAPES))
    for step in columns[0]:
        row(step, *(f"{1000 * column[step]:,.0f}" for column in columns))


def tour(runner: Runner, _: list[Dataset]) -> None:
    tour_of(runner, "on a folder", None)


def tour_s3(runner: Runner, _: list[Dataset]) -> None:
    before = dict(os.environ)
    with environment_of("minio.sh", SHARDMILL_CACHE_SIZE="0") as variables:
        os.environ.clear()
        os.environ.update(variables)
        try:
            tour_of(runner, "on MinIO, with no local cache", variables["SHARDMILL_TEST_S3"])
        finally:
            os.environ.clear()
            os.environ.update(before)
