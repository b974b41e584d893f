"""Writes one seeded input: python -m suite.inputs NAME ROWS PATH.

Rows are made a chunk at a time, so memory does not grow with the scale.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Columns = dict[str, pa.Array | NDArray[np.generic]]

FIRST_SECOND = 1_772_323_200  # 2026-03-01
SECONDS = 7 * 24 * 3600
VOCABULARY = 20_000


def text(values: NDArray[np.generic]) -> pa.Array:
    return pa.array(values).cast(pa.string())


def concat(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator)


def record(**members: pa.Array | NDArray[np.generic]) -> pa.Array:
    return pa.StructArray.from_arrays(list(members.values()), list(members))


def lists(values: pa.Array, length: int) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, length, dtype=np.int32), values)


@cache
def vocabulary() -> pa.Array:
    random = np.random.default_rng(0)
    sounds = ["".join(letters) for letters in itertools.product("bdfgjklmnprstvwz", "aeiou", ["", "l", "m", "t"])]
    return pa.array(["".join(random.choice(sounds, 2 + number % 2)) for number in range(VOCABULARY)])


class Draw:
    """Random columns of one length."""

    def __init__(self, rows: int, seed: int) -> None:
        self.rows = rows
        self.random = np.random.default_rng(seed)

    def uniform(self, low: int, high: int) -> Integers:
        return self.random.integers(low, high, self.rows)

    def popular(self, distinct: int) -> Integers:
        """Positions below `distinct`, each about as likely as the inverse of its rank."""
        return np.exp(self.random.uniform(0, np.log(distinct), self.rows)).astype(np.int64) - 1

    def among(self, values: pa.Array) -> pa.Array:
        return values.take(self.popular(len(values)))

    def weighted(self, shares: dict[str, float] | dict[int, float]) -> pa.Array:
        return pa.array(list(shares)).take(self.random.choice(len(shares), self.rows, p=list(shares.values())))

    def words(self, count: int, separator: str = " ") -> pa.Array:
        return concat(*(self.among(vocabulary()) for _ in range(count)), separator=separator)

    def present(self, share: float, values: pa.Array) -> pa.Array:
        return pc.if_else(self.random.random(self.rows) < share, values, None)

    def hex_ids(self) -> pa.Array:
        digits = np.frombuffer(self.random.bytes(16 * self.rows).hex().encode(), dtype="S32")
        return pa.array(digits).cast(pa.string())

    def times(self, count: int) -> Draw:
        """Draws `count` values for each row of this one."""
        return Draw(self.rows * count, int(self.random.integers(1 << 62)))


class Chunk(Draw):
    """Some consecutive rows of an input."""

    def __init__(self, first: int, rows: int, total: int) -> None:
        super().__init__(rows, seed=first + 1)
        self.positions = np.arange(first, first + rows)
        self.seconds = FIRST_SECOND + self.positions * SECONDS // total + self.uniform(0, 4)

    def timestamps(self, pattern: str = "%Y-%m-%dT%H:%M:%SZ") -> pa.Array:
        # Formatting is slow, and there are far fewer seconds than rows.
        distinct, positions = np.unique(self.seconds, return_inverse=True)
        return pc.strftime(pa.array(distinct).cast(pa.timestamp("s")), pattern).take(positions)


@cache
def pool(size: int, words: int, separator: str) -> pa.Array:
    """Phrases that are the same in every chunk."""
    return Draw(size, seed=size * 10 + words).words(words, separator)


def weblog(chunk: Chunk) -> Columns:
    hosts = concat(pool(500_000, 2, "."), text(Draw(500_000, 1).uniform(0, 999)), ".example.net")
    pages = concat("/", pool(200_000, 3, "/"), ".html")
    agents = concat("Mozilla/5.0 (", pool(3_000, 3, "; "), ") Gecko/20100101 ", pool(3_000, 2, "/"))
    page = chunk.popular(len(pages))
    session = chunk.present(0.05, concat("?session=", text(chunk.uniform(0, 1 << 48))))
    return {
        "host": chunk.among(hosts),
        "logname": pa.repeat("-", chunk.rows),
        "time": chunk.seconds,
        "method": chunk.weighted({"GET": 0.9, "POST": 0.07, "HEAD": 0.02, "PUT": 0.01}),
        "url": concat(pages.take(page), session.fill_null("")),
        "response": chunk.weighted({200: 0.85, 304: 0.09, 302: 0.03, 404: 0.025, 500: 0.005}),
        "bytes": Draw(len(pages), 2).uniform(100, 900_000)[page],
        "referer": chunk.present(0.6, concat("https://www.example.org", chunk.among(pages[:50_000]))),
        "useragent": chunk.among(agents),
    }


def access(chunk: Chunk) -> Columns:
    row = {name: pa.array(values).cast(pa.string()).fill_null("-") for name, values in weblog(chunk).items()}
    when = chunk.timestamps("[%d/%b/%Y:%H:%M:%S +0000]")
    request, referer = concat('"', row["method"], " ", row["url"], ' HTTP/1.1"'), concat('"', row["referer"], '"')
    fields = [row["host"], "- -", when, request, row["response"], row["bytes"], referer]
    return {"line": concat(*fields, concat('"', row["useragent"], '"'), separator=" ")}


def catalog(chunk: Chunk) -> Columns:
    return {
        "sku": chunk.hex_ids(),
        "name": chunk.words(3),
        "brand": chunk.among(pool(5_000, 1, "")),
        "category": chunk.among(pool(800, 2, " > ")),
        "price": pa.array(chunk.uniform(99, 99_999) / 100).cast(pa.decimal128(10, 2)),
        "stock": chunk.uniform(0, 500),
        "updated": chunk.timestamps(),
        "description": concat(chunk.words(5), chunk.words(6), separator=", "),
    }


def events(chunk: Chunk) -> Columns:
    return {
        "id": chunk.hex_ids(),
        "timestamp": chunk.timestamps(),
        "type": chunk.among(pool(60, 2, ".")),
        "user": record(
            id=chunk.popular(1_000_000),
            country=chunk.among(vocabulary()[:150]),
            plan=chunk.weighted({"free": 0.8, "team": 0.15, "business": 0.05}),
        ),
        "request": record(
            path=concat("/api/", chunk.among(pool(20_000, 2, "/"))),
            status=chunk.weighted({200: 0.96, 400: 0.03, 503: 0.01}),
            millis=chunk.uniform(1, 200_000) / 100,
        ),
        "tags": lists(chunk.times(3).words(1), 3),
        "message": chunk.words(9),
        "error": chunk.present(0.02, chunk.among(pool(300, 5, " "))),
    }


def decisions(chunk: Chunk) -> Columns:
    def trace(steps: int, distinct: int) -> pa.Array:
        draw = chunk.times(steps)
        names = draw.among(concat("loan.", pool(distinct, 3, ".")))
        return record(names=lists(names, steps), durations=lists(pa.array(draw.uniform(0, 900)), steps))

    facts = {f"field{n}": chunk.words(2) if n % 2 else chunk.uniform(0, 10 ** (n % 7 + 1)) for n in range(60)}
    return {
        "id": chunk.hex_ids(),
        "timestamp": chunk.timestamps(),
        "rulesetPath": concat("/", chunk.among(pool(40, 2, "/1.0/"))),
        "duration": chunk.uniform(1, 4_000),
        "trace": record(task=trace(30, 200), rule=trace(230, 3_000)),
        "data": record(**facts),
    }


def numeric(chunk: Chunk) -> Columns:
    """Readings from meters: counters, small codes, rounded measurements and one float at full precision."""
    normal = chunk.random.normal
    return {
        "reading": chunk.positions,
        "epoch": chunk.seconds,
        "meter": chunk.uniform(0, 100_000),
        "site": chunk.popular(500),
        "state": chunk.weighted({0: 0.9, 1: 0.07, 2: 0.02, 3: 0.01}),
        "pulses": chunk.uniform(0, 1_000_000_000),
        "drift": chunk.uniform(-5_000, 5_000),
        "celsius": normal(15, 9, chunk.rows).round(1),
        "kwh": chunk.random.lognormal(1, 1, chunk.rows).round(3),
        "latitude": normal(48, 3, chunk.rows).round(5),
        "score": chunk.random.random(chunk.rows),
    }


def wide(chunk: Chunk) -> Columns:
    """A survey of 400 columns."""
    columns: Columns = {"respondent": chunk.positions}
    for n in range(100):
        columns[f"count{n}"] = chunk.uniform(0, 10 ** (n % 6 + 1))
        columns[f"share{n}"] = chunk.uniform(0, 10_000) / 100
        columns[f"answer{n}"] = chunk.among(vocabulary()[n : n + 5 * 4 ** (n % 5)])
        if n:
            columns[f"rating{n}"] = chunk.uniform(1, 6)
    return columns


def sparse(chunk: Chunk) -> Columns:
    """Each row has 10 of 500 attributes: one from each band of 50, so that no key repeats."""
    members = [concat('"item":', text(chunk.positions)), concat('"kind":"', chunk.among(vocabulary()[:40]), '"')]
    for band in range(10):
        value = concat('"', chunk.among(vocabulary()[:2_000]), '"') if band % 2 else text(chunk.uniform(1, 100_000))
        members.append(concat('"a', text(50 * band + chunk.uniform(0, 50)), '":', value))
    return {"line": concat("{", concat(*members, separator=","), "}")}


SHAPES: dict[str, Callable[[Chunk], Columns]] = {
    shape.__name__: shape for shape in [weblog, access, catalog, events, decisions, numeric, wide, sparse]
}
CHUNK_ROWS = {"decisions": 10_000, "wide": 50_000}
COPY_OPTIONS = {".tsv": "format csv, delimiter '\t'", ".csv": "format csv", ".jsonl": "format json"}
WHOLE_LINES = "format csv, header false, quote '', escape '', delimiter '\t'"


def batches(name: str, rows: int) -> Iterator[pa.RecordBatch]:
    step = CHUNK_ROWS.get(name, 500_000)
    for first in range(0, rows, step):
        yield pa.record_batch(SHAPES[name](Chunk(first, min(step, rows - first), rows)))


def write(name: str, rows: int, path: Path) -> None:
    schema = next(batches(name, 1)).schema
    options = WHOLE_LINES if schema.names == ["line"] else COPY_OPTIONS[path.suffix]
    partial = path.with_suffix(".partial")
    with duckdb.connect() as database:
        database.execute("set enable_progress_bar = false")
        database.register("made", pa.RecordBatchReader.from_batches(schema, batches(name, rows)))
        database.execute(f"copy made to $1 ({options})", [str(partial)])
    partial.rename(path)


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
