"""The measurements. Each job prints a Markdown table."""

import json
import shlex
import shutil
from collections.abc import Callable, Iterable
from dataclasses import astuple
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import Any

from suite.datasets import ACCESS_LOG, DATASETS, Dataset
from suite.runner import SHARDMILL, Loaded, Runner, run_process, settle
from suite.timing import warm

MB = 1_000_000
COLD_RUNS = 15
WINDOW = 100
TOP_URLS = "select url, count(*) as n from {} group by url order by n desc, url limit 5"
TRANSFORM = "select host, \"time\", split_part(url, '?', 1) as page, bytes * 8 as bits from {} where response < 400"
TRANSFORMED = "select count(*), count(distinct page), sum(bits) from t"


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def ratio(peers: Iterable[float], ours: float) -> str:
    best = min(peers, default=None)
    return "" if best is None else f"{best / ours:.2f}"


def best_load(runner: Runner, engine: str, dataset: Dataset) -> tuple[Any, ...]:
    return min(astuple(runner.load(engine, dataset)) for _ in range(runner.repeat))


def load(runner: Runner, datasets: list[Dataset]) -> None:
    engines = (f"{engine} s (stored MB, peak MB)" for engine in [SHARDMILL, *runner.peers])
    heading("Load", "input (MB)", *engines, "speed / faster peer", "size / duckdb")
    for dataset in datasets:
        file = runner.input(dataset)
        ours = Loaded(*best_load(runner, SHARDMILL, dataset))
        peers = {
            peer: Loaded(*runner.remembered(("load", peer, file), partial(best_load, runner, peer, dataset)))
            for peer in runner.peers
        }
        row(
            f"{dataset.name} ({file.stat().st_size / MB:.0f})",
            *(f"{r.seconds:.2f} ({r.stored_bytes / MB:.0f}, {r.peak_bytes / MB:.0f})" for r in [ours, *peers.values()]),
            ratio((peer.seconds for peer in peers.values()), ours.seconds),
            f"{ours.stored_bytes / peers['duckdb'].stored_bytes:.2f}" if peers else "",
        )


def peer_queries(runner: Runner, peer: str, dataset: Dataset, queries: list[str]) -> Any:
    return json.loads(runner.peer(peer, runner.table(peer, dataset), queries=queries).output)


def query(runner: Runner, datasets: list[Dataset]) -> None:
    for dataset in filter(Dataset.queries, datasets):
        queries, file = dataset.queries(), runner.input(dataset)
        with runner.session(runner.table(SHARDMILL, dataset)) as run:
            ours = [warm(run, sql) for sql in queries]
        peers = {
            peer: runner.remembered((queries, peer, file), partial(peer_queries, runner, peer, dataset, queries))
            for peer in runner.peers
        }
        heading(f"Warm queries on {dataset.name}, ms", SHARDMILL, *peers, "ratio", "query")
        ratios, too_slow = [], 0
        for number, (sql, (seconds, rows)) in enumerate(zip(queries, ours, strict=True)):
            times = [results[number][0] for results in peers.values()]
            for peer, results in peers.items():
                runner.compare(sql, peer, rows, results[number][1])
            if times:
                ratios.append(min(times) / seconds)
                too_slow += seconds > 1.2 * min(times) + 0.002
            row(*(f"{1000 * time:.1f}" for time in [seconds, *times]), ratio(times, seconds), f"`{sql}`")
        if ratios:
            print(f"\nGeometric mean {geometric_mean(ratios):.2f}; {too_slow} over 1.2x the faster peer plus 2 ms.")


def cold(runner: Runner, datasets: list[Dataset]) -> None:
    heading(
        "A new process for each query, median ms", "table", "`select count(*)`", "`select * limit 5`", "first query"
    )
    for dataset in datasets:
        folder = runner.table(SHARDMILL, dataset)
        queries = ["select count(*) from t", "select * from t limit 5", *dataset.queries()[:1]]
        times = (median(runner.shardmill(folder, "query", sql).seconds for _ in range(COLD_RUNS)) for sql in queries)
        row(dataset.name, *(f"{1000 * time:.1f}" for time in times))


def time_export(runner: Runner, engine: str, dataset: Dataset, path: Path) -> float:
    folder = runner.table(engine, dataset)

    def once() -> float:
        path.unlink(missing_ok=True)
        settle(*filter(Path.is_file, folder.rglob("*")))
        if engine == SHARDMILL:
            return runner.shardmill(folder, "export", "t", path).seconds
        return float(json.loads(runner.peer(engine, folder, export=path).output)[0])

    return min(once() for _ in range(runner.repeat))


def export(runner: Runner, datasets: list[Dataset]) -> None:
    heading("Export", "table", "format", "shardmill s (MB)", "duckdb s (MB)", "ratio")
    folder = runner.work / "exports"
    for dataset in datasets:
        for suffix in ["parquet", "csv", "jsonl"]:
            folder.mkdir(parents=True, exist_ok=True)
            paths = {engine: folder / f"{engine}.{suffix}" for engine in [SHARDMILL, *runner.peers[:1]]}
            times = [time_export(runner, engine, dataset, path) for engine, path in paths.items()]
            cells = [f"{s:.2f} ({path.stat().st_size / MB:.0f})" for s, path in zip(times, paths.values(), strict=True)]
            row(dataset.name, suffix, *cells, ratio(times[1:], times[0]))
            if runner.peers and suffix == "parquet":
                read_back = json.loads(runner.peer("duckdb", folder, pyarrow=paths[SHARDMILL]).output)
                runner.compare(f"{dataset.name} exported as Parquet, read by DuckDB", "pyarrow", *read_back)
            # DuckDB keeps nested objects as structs where Shardmill has dotted names, so only flat tables can be equal.
            if runner.peers and dataset.suffix != ".jsonl" and suffix == "parquet":
                ours, theirs = json.loads(runner.peer("duckdb", folder, compare=list(paths.values())).output)
                runner.compare(f"{dataset.name} exported as Parquet", "duckdb", ours, theirs)
            shutil.rmtree(folder)


def query_file(runner: Runner, file: Path) -> tuple[float, Any]:
    sql = TOP_URLS.format("'" + str(file).replace("'", "''") + "'")
    runs = (runner.shardmill(runner.work / "no-store", "query", sql, "--format=json") for _ in range(runner.repeat))
    best = min(runs, key=lambda run: run.seconds)
    return best.seconds, json.loads(best.output)["rows"]


def awk_pipeline(runner: Runner, file: Path) -> tuple[float, Any]:
    script = f"export LC_ALL=C; awk '{{print $7}}' {shlex.quote(str(file))} | sort | uniq -c | sort -rn | head -5"
    best = min((run_process(["sh", "-c", script]) for _ in range(runner.repeat)), key=lambda run: run.seconds)
    return best.seconds, [[url, int(count)] for count, url in map(str.split, best.output.decode().splitlines())]


def duckdb_on_file(runner: Runner, file: Path) -> Any:
    runs = (runner.peer("duckdb", runner.work / "no-store", sql=TOP_URLS, file=file) for _ in range(runner.repeat))
    return min(json.loads(run.output) for run in runs)


def files(runner: Runner, _: list[Dataset]) -> None:
    heading("The five most requested URLs, straight from a file", "input (MB)", "shardmill s", "peer", "s", "ratio")
    for dataset, peer, measure in [(ACCESS_LOG, "awk", awk_pipeline), (DATASETS["weblog"], "duckdb", duckdb_on_file)]:
        file = runner.input(dataset)
        settle(file)
        seconds, rows = query_file(runner, file)
        cells = [f"{file.name} ({file.stat().st_size / MB:.0f})", f"{seconds:.2f}"]
        if runner.peers:
            theirs, their_rows = runner.remembered((peer, file), partial(measure, runner, file))
            runner.compare(f"top URLs of {file.name}", peer, rows, their_rows)
            cells += [peer, f"{theirs:.2f}", ratio([theirs], seconds)]
        row(*cells)


def time_transform(runner: Runner, engine: str, file: Path) -> tuple[float, Any]:
    folder = runner.work / "transformed"
    shutil.rmtree(folder, ignore_errors=True)
    settle(file)
    if engine == SHARDMILL:
        seconds = runner.shardmill(folder, "load", "t", file, "--transform", TRANSFORM.format("input")).seconds
        rows = json.loads(runner.shardmill(folder, "query", TRANSFORMED, "--format=json").output)["rows"]
    else:
        create = f"create table t as {TRANSFORM}; checkpoint"
        seconds = json.loads(runner.peer(engine, folder, sql=create, file=file).output)[0]
        rows = json.loads(runner.peer(engine, folder, queries=[TRANSFORMED]).output)[0][1]
    shutil.rmtree(folder)
    return seconds, rows


def transform(runner: Runner, _: list[Dataset]) -> None:
    heading("Loading the weblog through a SELECT", "shardmill s", "duckdb s", "ratio")
    file = runner.input(DATASETS["weblog"])
    (seconds, rows), *peers = (
        min(time_transform(runner, engine, file) for _ in range(runner.repeat))
        for engine in [SHARDMILL, *runner.peers[:1]]
    )
    for _seconds, their_rows in peers:
        runner.compare(TRANSFORM, "duckdb", rows, their_rows)
    times = [peer[0] for peer in peers]
    row(*(f"{time:.2f}" for time in [seconds, *times]), ratio(times, seconds))


def versions(runner: Runner, _: list[Dataset]) -> None:
    heading("One-row loads, whole process, mean ms of the last 100", "version", "load", "list")
    folder, last = runner.work / "versions", max(WINDOW, round(10_000 * runner.scale))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    times = []
    for version in range(1, last + 1):
        file = folder / f"{version}.csv"
        file.write_text(f"n\n{version}\n")
        times.append(runner.shardmill(folder, "load", "t", file).seconds)
        file.unlink()
        if version in (WINDOW, 10 * WINDOW, last):
            listing = mean(runner.shardmill(folder, "list").seconds for _ in range(WINDOW))
            row(str(version), f"{1000 * mean(times[-WINDOW:]):.1f}", f"{1000 * listing:.1f}")
    with runner.session(folder) as run:
        runner.compare("the sum of all loads", "expected", run("select sum(n) from t"), [[last * (last + 1) // 2]])
    shutil.rmtree(folder)


JOBS: dict[str, Callable[[Runner, list[Dataset]], None]] = {
    job.__name__: job for job in [load, query, cold, export, files, transform, versions]
}
