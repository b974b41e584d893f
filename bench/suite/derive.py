"""The job that measures derived columns: by SQL, by a program, and over large blobs."""

import base64
import json
import os
import random
import shlex
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from suite.datasets import DATASETS, Dataset
from suite.derivers import COUNTS
from suite.jobs import MB, heading, ratio, row
from suite.runner import SHARDMILL, Finished, Runner, run_process, settle

SECTION = r"upper(regexp_replace(url, '^/([a-z]+)/.*$', '\1'))"
WORKERS = os.cpu_count() or 1
PROGRAM_ROWS = 3_000_000
REPEATING_URLS = 10_000
BLOBS = 200
BLOB_BYTES = 1_000_000
JQ = "jq -c '{id, value: (.row.url | length)}'"
LOOP = """import json, sys
for line in sys.stdin:
    request = json.loads(line)
    print(json.dumps({"id": request["id"], "value": len(request["row"]["url"])}))
"""
# Real extractors take far longer over a row than those two. This one is still quick, and gets a twentieth of the rows.
HASHING = LOOP.replace("sys\n", "sys, hashlib\n", 1).replace(
    "    print", '    hashlib.pbkdf2_hmac("sha256", line.encode(), b"", 300)\n    print'
)


def rows_of(runner: Runner, folder: Path, sql: str) -> Any:
    return json.loads(runner.shardmill(folder, "query", sql, "--format=json").output)["rows"]


def derive_once(runner: Runner, loaded: Path, copy: Path, *flags: str) -> Finished:
    """Leaves a copy of the table with the column d."""
    shutil.rmtree(copy, ignore_errors=True)
    # Links will do, because no file of a dataset is changed in place.
    shutil.copytree(loaded, copy, copy_function=os.link)
    settle(*filter(Path.is_file, copy.rglob("*")))
    return runner.shardmill(copy, "derive", "t", "d", *flags)


def in_peer(runner: Runner, peer: str, folder: Path, file: Path) -> Any:
    folder.mkdir()
    request = {"peer": peer, "folder": folder, "file": file, "sql": SECTION, "repeat": runner.repeat}
    output = run_process([runner.python, "-m", "suite.derivers"], json.dumps(request, default=str).encode()).output
    shutil.rmtree(folder)
    return json.loads(output)


def by_sql(runner: Runner, work: Path) -> None:
    heading("Adding a column to the weblog by SQL", "engine", "s", "ratio")
    weblog, copy = DATASETS["weblog"], work / "copy"
    file, loaded = runner.input(weblog), runner.table(SHARDMILL, weblog)
    ours = min(derive_once(runner, loaded, copy, "--sql", SECTION).seconds for _ in range(runner.repeat))
    row(SHARDMILL, f"{ours:.3f}", "")
    for peer in [*runner.peers, "lance"] if runner.peers else []:
        seconds, counts = runner.remembered((SECTION, peer, file), partial(in_peer, runner, peer, work / peer, file))
        runner.compare(SECTION, peer, rows_of(runner, copy, COUNTS), counts)
        row(peer, f"{seconds:.3f}", ratio([seconds], ours))


def write_urls(work: Path, rows: int, distinct: int) -> int:
    """Writes them as a table, and as a file of requests for each worker. Returns their total length."""
    total, draw = 0, random.Random(1)
    with ExitStack() as files:
        table = files.enter_context((work / "urls.csv").open("w"))
        parts = [files.enter_context((work / f"requests-{worker}").open("w")) for worker in range(WORKERS)]
        table.write("url\n")
        for number in range(rows):
            item = number if distinct == rows else draw.randrange(distinct)
            url = f"/products/{item * 2654435761 % 2**32:x}/reviews?page={item % 50}"
            total += len(url)
            table.write(f"{url}\n")
            parts[number % WORKERS].write(f'{{"id":{number},"row":{{"url":"{url}"}}}}\n')
    return total


def alone(command: str, work: Path) -> float:
    """All workers at once, each on its own file. Their output is thrown away, which favours them."""
    parts = [work / f"requests-{worker}" for worker in range(WORKERS)]
    settle(*parts)
    jobs = "".join(f"{command} <{shlex.quote(str(part))} >/dev/null & " for part in parts)
    return run_process(["sh", "-c", f"{jobs} wait"]).seconds


def by_program(runner: Runner, work: Path) -> None:
    most, loaded, copy = max(2, round(PROGRAM_ROWS * runner.scale)), work / "urls", work / "copy"
    heading(f"A program with {WORKERS} workers", "program", "inputs", "alone s", "derive s", "ratio")
    quick = {"jq": JQ, "Python loop": shlex.join([str(runner.python), "-c", LOOP])}
    slower = {"Python, hashing": shlex.join([str(runner.python), "-c", HASHING])}
    few, repeating = max(2, most // 20), max(1, round(REPEATING_URLS * runner.scale))
    for programs, rows, distinct in [(slower, few, few), (quick, most, most), (quick, most, repeating)]:
        total = write_urls(work, rows, distinct)
        shutil.rmtree(loaded, ignore_errors=True)
        runner.shardmill(loaded, "load", "t", work / "urls.csv")
        for name, command in programs.items():
            flags = ["--exec", command, "--from=url", f"--workers={WORKERS}"]
            # In turns, so that a slow moment of the machine falls on both.
            turns = [
                (alone(command, work), derive_once(runner, loaded, copy, *flags).seconds) for _ in range(runner.repeat)
            ]
            theirs, ours = map(min, zip(*turns, strict=True))
            runner.compare(name, "expected", rows_of(runner, copy, "select count(d), sum(d) from t"), [[rows, total]])
            row(name, f"{distinct:,} distinct of {rows:,}", f"{theirs:.2f}", f"{ours:.2f}", ratio([theirs], ours))


def over_blobs(runner: Runner, work: Path) -> None:
    heading("A program over blobs of 1 MB", "blobs", "s", "peak MB")
    usual, file, loaded, copy = max(1, round(BLOBS * runner.scale)), work / "blobs.jsonl", work / "blobs", work / "copy"
    command = shlex.join([str(runner.python), "-c", LOOP.replace("url", "blob")])
    for count in [usual, 10 * usual]:
        draw = random.Random(1)
        with file.open("wb") as lines:
            lines.writelines(b'{"blob":"%b"}\n' % base64.b64encode(draw.randbytes(BLOB_BYTES)) for _ in range(count))
        shutil.rmtree(loaded, ignore_errors=True)
        runner.shardmill(loaded, "load", "t", file, "--type=blob=binary")
        file.unlink()
        finished = derive_once(runner, loaded, copy, "--exec", command, "--from=blob")
        runner.compare("blobs with a value", "expected", rows_of(runner, copy, "select count(d) from t"), [[count]])
        row(str(count), f"{finished.seconds:.2f}", f"{finished.peak_bytes / MB:.0f}")


def derive(runner: Runner, _: list[Dataset]) -> None:
    work = runner.work / "derive"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    for measure in [by_sql, by_program, over_blobs]:
        measure(runner, work)
    shutil.rmtree(work)
