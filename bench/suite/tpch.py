"""TPC-H's eight tables and 22 queries, beside DuckDB. Both engines find the types themselves."""

import json
import shutil
from pathlib import Path
from statistics import geometric_mean

from suite.datasets import QUERIES, Dataset
from suite.jobs import heading, ratio, row
from suite.runner import Runner, run_process, settle
from suite.timing import warm


def generate(runner: Runner) -> list[Path]:
    folder = runner.work / "inputs" / f"tpch-{runner.scale:g}"
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        run_process([runner.python.with_name("tpchgen-cli"), "csv", "-s", str(runner.scale), "-o", unfinished])
        unfinished.rename(folder)
    return sorted(folder.glob("*.csv"))


def tpch(runner: Runner, _: list[Dataset]) -> None:
    files, folder = generate(runner), runner.work / "tpch"
    queries = Dataset.of_file(folder, QUERIES / "tpch/all.sql").queries()
    shutil.rmtree(folder, ignore_errors=True)
    settle(*files)
    loaded = sum(runner.shardmill(folder / "store", "load", file.stem, file).seconds for file in files)
    with runner.session(folder / "store") as run:
        ours = [warm(run, sql) for sql in queries]
    settle(*files)
    creates = ((f"create table {file.stem} as from {{}}; checkpoint", file) for file in files)
    their_load = sum(json.loads(runner.peer("duckdb", folder, sql=sql, file=file).output)[0] for sql, file in creates)
    theirs = json.loads(runner.peer("duckdb", folder, queries=queries).output)

    heading(f"TPC-H at scale {runner.scale:g}, warm, ms", "query", "shardmill", "duckdb", "ratio")
    times = []
    for number, ((seconds, rows), (their_seconds, their_rows)) in enumerate(zip(ours, theirs, strict=True), 1):
        runner.compare(f"TPC-H query {number}", "duckdb", rows, their_rows)
        times.append((str(number), seconds, their_seconds))
    totals = ("all", sum(each[1] for each in times), sum(each[2] for each in times))
    for name, seconds, their_seconds in [*times, totals, ("load", loaded, their_load)]:
        row(name, f"{1000 * seconds:.0f}", f"{1000 * their_seconds:.0f}", ratio([their_seconds], seconds))
    print(f"\nGeometric mean {geometric_mean(their / our for _, our, their in times):.2f}.")
