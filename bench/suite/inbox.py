"""A drop folder full of small files."""

import shutil

from suite.datasets import Dataset
from suite.jobs import heading, row
from suite.runner import Runner

ROWS_IN_A_FILE = 10


def watch(runner: Runner, _: list[Dataset]) -> None:
    heading("One pass of watch over files of ten rows", "dataset", "files", "s", "files a second")
    folder, files = runner.work / "watch", max(10, round(10_000 * runner.scale))
    for kind, flags in [("without a key", []), ("with a key", ["--key", "id"])]:
        shutil.rmtree(folder, ignore_errors=True)
        incoming = folder / "inbox/incoming/t"
        incoming.mkdir(parents=True)
        (folder / "first.csv").write_text("id,name\n-1,first\n")
        runner.shardmill(folder / "store", "load", "t", folder / "first.csv", *flags)
        for file in range(files):
            ids = range(file * ROWS_IN_A_FILE, (file + 1) * ROWS_IN_A_FILE)
            (incoming / f"{file:06}.csv").write_text("id,name\n" + "".join(f"{id},name {id}\n" for id in ids))
        seconds = runner.shardmill(folder / "store", "watch", folder / "inbox", "--once", "--quiet=0s").seconds
        with runner.session(folder / "store") as run:
            runner.compare("the files' rows", "expected", run("select count(*) from t"), [[files * ROWS_IN_A_FILE + 1]])
        row(kind, f"{files:,}", f"{seconds:.2f}", f"{files / seconds:,.0f}")
    shutil.rmtree(folder)
