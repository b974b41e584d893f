#!/usr/bin/env python3
"""Times Shardmill beside DuckDB, ClickHouse and OpenSearch, checks that their answers agree, and prints the ratios.

It builds the binary, installs the peers in a virtual environment and makes its inputs, each only once.
A ratio above 1 means that Shardmill is faster. The exit status is 1 if any answer differs.
"""

import argparse
import subprocess
import sys
import venv
from pathlib import Path

from suite import convert, database, derive, inbox, jobs, scale, serve, spark, stream, sync, tour, tpch, updates
from suite.datasets import DATASETS, Dataset
from suite.runner import BENCH, Runner, build

JOBS = {
    **jobs.JOBS,
    "update": updates.update,
    "derive": derive.derive,
    "serve": serve.serve,
    "watch": inbox.watch,
    "database": database.database,
    "stream": stream.stream,
    "soak": stream.soak,
    "sync": sync.sync,
    "convert": convert.convert,
    "scale": scale.scale,
    "spark": spark.spark,
    "tpch": tpch.tpch,
    "tour": tour.tour,
    "tour-s3": tour.tour_s3,
}
# The soak takes 20 minutes, so it runs only when it is named.
USUAL_JOBS = [job for job in JOBS if job != "soak"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--datasets", nargs="+", choices=DATASETS, default=list(DATASETS), metavar="NAME", help=", ".join(DATASETS))
    add("--jobs", nargs="+", choices=JOBS, default=USUAL_JOBS, metavar="JOB", help=", ".join(JOBS))
    add("--scale", type=float, default=1.0, help="multiplies the rows of every input")
    add("--repeat", type=int, default=3, help="runs of each load, export and file query; the best counts")
    add("--file", type=Path, help="your own .csv, .tsv or .jsonl file, in place of the datasets")
    add("--sql", type=Path, help="queries on table t for --file, one a line")
    add("--reuse-peers", action="store_true", help="take the peers' last results; for tuning, not for reporting")
    add("--no-peers", action="store_true", help="time only Shardmill")
    add("--binary", type=Path, help="time this binary instead of building one")
    add("--python", type=Path, help="an interpreter that already has requirements.txt installed")
    add("--work", type=Path, default=Path.home() / ".cache/shardmill/bench", help="for inputs and tables")
    return parser.parse_args()


def install_peers(folder: Path) -> Path:
    python, requirements, installed = folder / "bin/python", BENCH / "requirements.txt", folder / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
        installed.write_text(requirements.read_text())
    return python


def main() -> int:
    arguments = parse_arguments()
    work = arguments.work.resolve()
    runner = Runner(
        binary=(arguments.binary or build("--bin=shardmill")).resolve(),
        python=(arguments.python or install_peers(work / "venv")).absolute(),
        work=work,
        scale=arguments.scale,
        repeat=arguments.repeat,
        peers=() if arguments.no_peers else ("duckdb", "clickhouse"),
        reuse_peers=arguments.reuse_peers,
    )
    if arguments.file:
        datasets = [Dataset.of_file(arguments.file.resolve(), arguments.sql)]
    else:
        datasets = [DATASETS[name] for name in arguments.datasets]
    for job in arguments.jobs:
        JOBS[job](runner, datasets)
    for difference in runner.differences:
        print(f"DIFFERENT ANSWER: {difference}")
    return 1 if runner.differences else 0


if __name__ == "__main__":
    sys.exit(main())
