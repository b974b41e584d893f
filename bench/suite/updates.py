"""The job that measures keys and updates, all on the catalog."""

import json
import shutil
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from suite.datasets import DATASETS, Dataset
from suite.jobs import MB, heading, ratio, row
from suite.runner import SHARDMILL, Runner, run_process, settle
from suite.timing import warm

CATALOG = DATASETS["catalog"]
SMALL_UPDATES = 200
ROWS_PER_SMALL_UPDATE = 100
TOTALS = "select count(*), sum(price), sum(stock) from t"


def files_of(folder: Path) -> dict[Path, int]:
    return {file: file.stat().st_size for file in folder.rglob("*") if file.is_file()}


def ask_merger(runner: Runner, **request: Any) -> Any:
    return json.loads(
        run_process([runner.python, "-m", "suite.mergers"], json.dumps(request, default=str).encode()).output
    )


def timed_load(runner: Runner, folder: Path, file: Path, *flags: str) -> float:
    shutil.rmtree(folder, ignore_errors=True)
    settle(file)
    return runner.shardmill(folder, "load", "t", file, *flags).seconds


def keyed_load(runner: Runner, folder: Path, file: Path) -> None:
    """Leaves the keyed table in `folder`."""
    heading("Loading the catalog with a key", "unkeyed s", "keyed s", "keyed / unkeyed")
    runs = [
        (timed_load(runner, folder, file), timed_load(runner, folder, file, "--key=sku")) for _ in range(runner.repeat)
    ]
    unkeyed, keyed = map(min, zip(*runs, strict=True))
    row(f"{unkeyed:.2f}", f"{keyed:.2f}", f"{keyed / unkeyed:.2f}")


def merge_once(runner: Runner, engine: str, loaded: Path, changes: Path) -> tuple[float, int, Any]:
    """Merges into a copy of a table. Returns the seconds, the bytes of new files, and the table's totals."""
    folder = loaded.with_name("merged")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(loaded, folder)
    before = files_of(folder)
    settle(changes, *before)
    if engine == SHARDMILL:
        seconds = runner.shardmill(folder, "update", "t", changes).seconds
        totals = json.loads(runner.shardmill(folder, "query", TOTALS, "--format=json").output)["rows"][0]
    else:
        seconds, totals = ask_merger(runner, peer=engine, folder=folder, merge=changes)
    return seconds, sum(max(0, size - before.get(file, 0)) for file, size in files_of(folder).items()), totals


def merge(runner: Runner, work: Path, file: Path, changes: Path) -> None:
    heading("Merging new prices and stock for 1% of the catalog", "engine", "s", "ratio", "growth MB (of its table)")
    for engine in [SHARDMILL, "duckdb", "lance"] if runner.peers else [SHARDMILL]:
        if engine != SHARDMILL:
            ask_merger(runner, peer=engine, folder=work / engine, load=file)
        seconds, growth, totals = min(merge_once(runner, engine, work / engine, changes) for _ in range(runner.repeat))
        if engine == SHARDMILL:
            our_seconds, our_totals = seconds, totals
        runner.compare(f"{TOTALS}, after the merge", engine, our_totals, totals)
        share = growth / sum(files_of(work / engine).values())
        row(engine, f"{seconds:.3f}", ratio([seconds], our_seconds), f"{growth / MB:.2f} ({share:.2%})")


def queries_after_updates(runner: Runner, work: Path, changes: Path) -> None:
    updated, fresh, batch = work / SHARDMILL, work / "fresh", work / "batch.csv"
    header, *lines = changes.read_text().splitlines(keepends=True)
    size = max(1, min(ROWS_PER_SMALL_UPDATE, len(lines) // SMALL_UPDATES))
    seconds = []
    for first in range(0, min(len(lines), SMALL_UPDATES * size), size):
        batch.write_text("".join([header, *lines[first : first + size]]))
        seconds.append(runner.shardmill(updated, "update", "t", batch).seconds)
    runner.shardmill(updated, "export", "t", work / "updated.csv")
    timed_load(runner, fresh, work / "updated.csv", "--key=sku")

    queries, results = CATALOG.queries(), []
    settle(*files_of(fresh), *files_of(updated))
    with runner.session(fresh) as on_fresh, runner.session(updated) as on_updated:
        for sql in queries:
            # In turns, so that a slow moment of the machine falls on both.
            turns = [(warm(on_fresh, sql), warm(on_updated, sql)) for _ in range(runner.repeat)]
            results.append([min(side, key=lambda result: result[0]) for side in zip(*turns, strict=True)])
    heading(
        f"Warm queries after {len(seconds)} updates of {size} rows, ms", "fresh load", "updated", "slower by", "query"
    )
    factors = []
    for sql, ((before, expected), (after, rows)) in zip(queries, results, strict=True):
        runner.compare(sql, "a fresh load", rows, expected)
        factors.append(after / before)
        row(f"{1000 * before:.1f}", f"{1000 * after:.1f}", f"{factors[-1]:.2f}", f"`{sql}`")
    print(f"\nGeometric mean {geometric_mean(factors):.2f}, worst {max(factors):.2f}.", end=" ")
    print(f"An update took {1000 * sum(seconds) / len(seconds):.0f} ms on average, upkeep included.")


def update(runner: Runner, _: list[Dataset]) -> None:
    work, file = runner.work / "updates", runner.input(CATALOG)
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    changes = work / "changes.csv"
    ask_merger(runner, catalog=file, changes=changes)
    keyed_load(runner, work / SHARDMILL, file)
    merge(runner, work, file, changes)
    queries_after_updates(runner, work, changes)
    shutil.rmtree(work)
