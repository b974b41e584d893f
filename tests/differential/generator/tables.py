"""Tables as a history of loads, updates and deletes, with a model of the rows that must result."""

from dataclasses import dataclass, field
from datetime import date, datetime, time
from random import Random
from typing import Any

import pyarrow as pa

from generator.columns import COLUMNS, KEY, Column, generate_values

ALL_COLUMNS = [KEY, *COLUMNS]
SAMPLE_COUNT = 12


@dataclass(frozen=True)
class Change:
    """A command, and the rows of the file that it gets."""

    command: str
    flags: list[str]
    rows: Any


@dataclass
class Table:
    name: str
    changes: list[Change] = field(default_factory=list)
    rows_by_key: dict[int, list[Any]] = field(default_factory=dict)
    samples: dict[str, list[Any]] = field(default_factory=dict)

    def to_arrow(self) -> Any:
        rows = self.rows_by_key.values()
        return build_arrow_table(ALL_COLUMNS, [[row[index] for row in rows] for index in range(len(ALL_COLUMNS))])


@dataclass(frozen=True)
class Database:
    large: Table
    small: list[Table]
    #: These are queried as Parquet files, and never loaded.
    large_file: Table
    small_file: Table

    @property
    def datasets(self) -> list[Table]:
        return [self.large, *self.small]

    @property
    def files(self) -> list[Table]:
        return [self.large_file, self.small_file]


def build_arrow_table(columns: list[Column], values: list[list[Any]]) -> Any:
    return pa.table(
        {column.name: pa.array(cells, column.arrow_type) for column, cells in zip(columns, values, strict=True)}
    )


def widen_value(value: Any) -> Any:
    if value is None:
        return None
    return datetime.combine(value, time()) if isinstance(value, date) else float(value)


def append_shard(rng: Random, table: Table, row_count: int, spread: int) -> None:
    is_first = not table.changes
    keys = list(range(len(table.rows_by_key), len(table.rows_by_key) + row_count))
    if rng.random() < 0.3:
        rng.shuffle(keys)
    columns = [column.narrow if is_first and column.narrow else column for column in COLUMNS]
    values = [generate_values(rng, column, row_count, spread) for column in columns]
    flags = ["--key=id", *rng.choice([[], ["--text=s"]])] if is_first else []
    table.changes.append(Change("load", flags, build_arrow_table([KEY, *columns], [keys, *values])))
    widened = [
        list(map(widen_value, cells)) if is_first and column.narrow else cells
        for column, cells in zip(COLUMNS, values, strict=True)
    ]
    table.rows_by_key.update((row[0], list(row)) for row in zip(keys, *widened, strict=True))


def patch_rows(rng: Random, table: Table, row_count: int, spread: int) -> None:
    keys = rng.sample(list(table.rows_by_key), row_count)
    columns = rng.sample([column for column in COLUMNS if not column.has_leading_nulls], len(COLUMNS) // 3)
    values = [generate_values(rng, column, row_count, spread) for column in columns]
    table.changes.append(Change("update", [], build_arrow_table([KEY, *columns], [keys, *values])))
    for column, cells in zip(columns, values, strict=True):
        index = ALL_COLUMNS.index(column)
        for key, value in zip(keys, cells, strict=True):
            table.rows_by_key[key][index] = value


def delete_rows(rng: Random, table: Table, row_count: int) -> None:
    keys = rng.sample(list(table.rows_by_key), row_count)
    table.changes.append(Change("update", ["--action=delete"], build_arrow_table([KEY], [keys])))
    for key in keys:
        del table.rows_by_key[key]


def generate_table(rng: Random, name: str, shard_sizes: list[int], patch_sizes: list[int], spread: int) -> Table:
    table = Table(name)
    for row_count in shard_sizes:
        append_shard(rng, table, row_count, spread)
    for row_count in patch_sizes:
        # A wider spread puts patched values outside the bounds of their blocks.
        patch_rows(rng, table, row_count, spread * 2)
    if patch_sizes:
        delete_rows(rng, table, sum(shard_sizes) // 50 + 1)
    rows = rng.choices(list(table.rows_by_key.values()), k=SAMPLE_COUNT)
    for index, column in enumerate(ALL_COLUMNS):
        table.samples[column.name] = [row[index] for row in rows if row[index] is not None]
    return table


def generate_database(seed: int) -> Database:
    rng = Random(seed)
    # Three blocks in each shard, and enough rows for three grouping threads. Larger patches would be compacted.
    shard_sizes = [rng.randint(17_000, 20_000) for _ in range(3)]
    return Database(
        large=generate_table(rng, "large", shard_sizes, [600, 60, 12, 200], 30_000),
        small=[
            generate_table(rng, "small_a", [7, 6], [3, 2], 6),
            generate_table(rng, "small_b", [3, 4], [], 4),
            generate_table(rng, "small_c", [8, 5, 9], [4], 8),
        ],
        large_file=generate_table(rng, "file_large", [5000, 5000], [], 3000),
        small_file=generate_table(rng, "file_small", [4, 6], [], 6),
    )
