"""The job that measures `imhotep convert`, beside DuckDB's load of the same file."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from suite.datasets import DATASETS, Dataset
from suite.jobs import MB, heading, ratio, row
from suite.runner import Finished, Runner, run_process, settle

ROWS = (1_000_000, 10_000_000)
# The range holds every time in the weblog.
FILE_NAME = "20260228.00-20270101.00.tsv"


def convert_once(runner: Runner, file: Path) -> tuple[Finished, int]:
    """Also returns the shard's number of documents."""
    root = runner.work / "tables" / "convert"
    shutil.rmtree(root, ignore_errors=True)
    flags: list[str | Path] = []
    for name in ("index", "success", "failure", "data", "build"):
        (root / name / "weblog").mkdir(parents=True)
        flags += [f"--{name}-loc", root / name]
    os.link(file, root / "index/weblog" / FILE_NAME)
    settle(file)
    finished = run_process([runner.binary, "imhotep", "convert", *flags])
    metadata = next(root.glob("data/weblog/*/metadata.txt")).read_text()
    shutil.rmtree(root)
    return finished, int(metadata.partition("numDocs:")[2].split()[0])


def convert(runner: Runner, _: list[Dataset]) -> None:
    heading("Converting the weblog to an Imhotep shard", "rows (MB)", "s (peak MB)", "duckdb load s", "ratio")
    for rows in ROWS:
        dataset = replace(DATASETS["weblog"], rows=rows)
        file, runs, loads = runner.input(dataset), [], []
        for _turn in range(runner.repeat):
            runs.append(convert_once(runner, file))
            if runner.peers:
                loads.append(runner.load("duckdb", dataset).seconds)
        best, documents = min(runs, key=lambda run: run[0].seconds)
        runner.compare("the shard's documents", "the input", documents, max(1, round(rows * runner.scale)))
        row(
            f"{documents:,} ({file.stat().st_size / MB:.0f})",
            f"{best.seconds:.2f} ({best.peak_bytes / MB:.0f})",
            f"{min(loads):.2f}" if loads else "",
            ratio(loads, best.seconds),
        )
