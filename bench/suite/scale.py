"""A synthetic log of 100,000 full shards: what opening, planning and committing cost at that size."""

import json
import shutil
from pathlib import Path

from suite.datasets import Dataset
from suite.jobs import MB, heading, row
from suite.runner import Runner, build, run_process

SHARDS = 100_000
# As crates/dataset/examples/large_log.rs makes them.
SHARDS_A_DAY, SHARD_ROWS = 1_000, 1 << 20
FIRST_HOUR, ERRORS_AN_HOUR = "time < '2026-03-01T01:00:00Z'", 6


def generator(runner: Runner) -> Path:
    built = runner.binary.parent / "examples" / "large_log"
    return built if built.exists() else build("--example=large_log")


def scale(runner: Runner, _: list[Dataset]) -> None:
    shards, store = max(10, round(SHARDS * runner.scale)), runner.work / "scale"
    first_day = min(shards, SHARDS_A_DAY)
    heading(f"A dataset of {shards:,} shards", "step", "s", "peak MB")
    shutil.rmtree(store, ignore_errors=True)
    made = run_process([generator(runner), store, str(shards)])
    row("commit them all as one version", f"{float(made.output):.2f}", f"{made.peak_bytes / MB:.0f}")

    def step(name: str, *arguments: str | Path, repeat: int = runner.repeat) -> bytes:
        best = min((runner.shardmill(store, *arguments) for _ in range(repeat)), key=lambda run: run.seconds)
        row(name, f"{best.seconds:.2f}", f"{best.peak_bytes / MB:.0f}")
        return best.output

    def count(name: str, condition: str, expected: int) -> None:
        answer = step(name, "query", f"select count(*) from t where {condition}", "--format=json")
        runner.compare(name, "the generator", json.loads(answer)["rows"], [[expected]])

    def listing(name: str, condition: str, expected: int) -> None:
        answer = step(name, "shards", "t", "--json", "--where", condition)
        runner.compare(name, "the generator", len(json.loads(answer)["shards"]), expected)

    step("open the newest version", "history", "t", "--limit=1")
    count("count all rows", "true", shards * SHARD_ROWS)
    count("query one hour", f"{FIRST_HOUR} and status = 500", first_day * ERRORS_AN_HOUR)
    step("group one hour", "query", f"select status, count(*) from t where {FIRST_HOUR} group by 1")
    sql = "select day from t where time < '2026-03-03' order by time desc limit 2"
    latest = json.loads(step("the latest rows of two days", "query", sql, "--format=json"))["rows"]
    runner.compare("the latest rows", "the generator", latest, [[int(shards > SHARDS_A_DAY)]] * 2)
    listing("list all shards for Spark", "true", shards)
    listing("list those of one hour", FIRST_HOUR, first_day)
    listing("list by another column, from every footer", "day = 0", first_day)
    step("scan one shard", "scan", "t", f"--shard={shards // 2}", "--where=status = 500")
    step("plan a compaction, which finds nothing to do", "compact", "t")

    more = store / "more.csv"
    more.write_text("time,day,status\n2030-01-01T00:00:00Z,1402,200\n")
    step("load one more file", "load", "t", more, repeat=1)
    derive = ["derive", "t", "bad", "--sql=status > 499"]
    step("try a derived column on 1,000 rows", *derive, "--limit=1000", repeat=1)
    step("plan it for all rows, as a task file for each shard", "plan", store / ".plan", *derive, repeat=1)
    step("gc", "gc", "t", "--keep=0", repeat=1)
    shutil.rmtree(store)
