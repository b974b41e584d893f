"""A load on a Spark cluster beside Spark's own CSV-to-Parquet job, each from submission to exit."""

import json
import shutil
from pathlib import Path

from suite.datasets import Dataset
from suite.jobs import MB, heading, row
from suite.runner import BENCH, Runner, run_process, settle
from suite.servers import environment_of

# The small one shows what starting an application costs.
INPUTS = [Dataset("weblog", ".csv", 5_000), Dataset("weblog", ".csv", 16_000_000)]
SCHEMA = (
    "host string, logname string, time long, method string, url string, response int, bytes int, referer string, "
    "useragent string"
)
TOTALS = "select count(*), sum(bytes), count(referer) from {}"


def spark(runner: Runner, _: list[Dataset]) -> None:
    heading("CSV on two one-core Spark workers", "input (MB)", "job", "s", "written MB", "s / shardmill's")
    with environment_of("spark.sh") as cluster:
        for dataset in INPUTS:
            compare(runner, cluster, runner.input(dataset))


def compare(runner: Runner, cluster: dict[str, str], file: Path) -> None:
    master, output = cluster["SPARK_MASTER"], runner.work / "spark"
    submit: list[str | Path] = ["spark-submit", "--master", master, BENCH / "suite/spark_csv.py", file, output]
    parquet = "'" + str(output / "*.parquet").replace("'", "''") + "'"
    jobs: list[tuple[str, list[str | Path], str]] = [
        ("shardmill load", [runner.binary, "--store", output, "load", "t", file, "--engine", master], "t"),
        ("Spark, given the schema", [*submit, SCHEMA], parquet),
        ("Spark, with inferSchema", submit, parquet),
    ]

    def once(command: list[str | Path]) -> float:
        shutil.rmtree(output, ignore_errors=True)
        settle(file)
        return run_process(command, env=cluster).seconds

    results = []
    for name, command, table in jobs:
        seconds = min(once(command) for _ in range(runner.repeat))
        written = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
        totals = json.loads(runner.shardmill(output, "query", TOTALS.format(table), "--format=json").output)["rows"]
        results.append((seconds, totals))
        our_seconds, our_totals = results[0]
        runner.compare(f"the totals of {file.name}", name, our_totals, totals)
        size = f"{file.stat().st_size / MB:,.0f}"
        row(size, name, f"{seconds:.1f}", f"{written / MB:,.0f}", f"{seconds / our_seconds:.2f}")
    shutil.rmtree(output)
