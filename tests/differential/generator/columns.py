"""The columns that every table has, and the distributions of their values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from random import Random
from typing import Any

import pyarrow as pa

from generator.sql import Type

# Letters outside ASCII have no case here, because PostgreSQL's C locale would not convert them.
WORDS = ["a", "ab", "", "Ab", "b c", "日本語", "it's", "100%", "a_b", " x ", "a string longer than twelve", "€5"]
SPECIAL_FLOATS = [math.nan, -math.nan, math.inf, -math.inf, -0.0, 0.0]
BLOCK_ROWS = 8192
FIRST_DAY = date(2023, 12, 29)
FIRST_TIME = datetime(2024, 2, 28, 22)


@dataclass(frozen=True)
class Column:
    name: str
    type: Type
    arrow_type: Any
    #: Maps an integer to a value, for most types in ascending order.
    make_value: Callable[[int], Any]
    special_values: Sequence[Any] = ()
    #: The narrower column that a table's first shard is written with.
    narrow: Column | None = None
    #: It has NULLs only in the first block of each shard, and no patches, so NULL counts stop at a block boundary.
    has_leading_nulls: bool = False


def make_text(number: int) -> str:
    word = WORDS[number % len(WORDS)]
    return word if abs(number) < len(WORDS) else f"{word}{number}"


def make_date(number: int) -> date:
    return FIRST_DAY + timedelta(days=number % 20_000)


def make_timestamp(number: int) -> datetime:
    return FIRST_TIME + timedelta(seconds=number * 3600 + number % 3 * 610.25)


def make_list(number: int) -> list[int]:
    return [(number + index * index) % 7 for index in range(number % 4)]


# Floats are multiples of 1/4 and all numbers are small, so sums are exact in any order and never overflow.
KEY = Column("id", Type.INTEGER, pa.int64(), int)
COLUMNS = [
    Column("k", Type.INTEGER, pa.int64(), lambda number: number % 11),
    Column("n", Type.INTEGER, pa.int64(), int),
    Column("sparse", Type.INTEGER, pa.int64(), lambda number: number * abs(number) // 3 + number),
    Column("m", Type.INTEGER, pa.int64(), int, has_leading_nulls=True),
    Column("f", Type.FLOAT, pa.float64(), lambda number: number / 4, SPECIAL_FLOATS),
    Column("g", Type.FLOAT, pa.float64(), lambda number: number / 2, narrow=Column("g", Type.INTEGER, pa.int64(), int)),
    Column("d", Type.DECIMAL, pa.decimal128(10, 2), lambda number: Decimal(number * 35).scaleb(-2)),
    Column("e", Type.DECIMAL, pa.decimal128(22, 4), lambda number: Decimal(number * 3500 + number % 2).scaleb(-4)),
    Column("s", Type.TEXT, pa.string(), make_text),
    Column("u", Type.TEXT, pa.string(), lambda number: WORDS[number * 5 % len(WORDS)]),
    Column("j", Type.TEXT, pa.json_(), lambda number: f'{{"a":{number % 5}}}'),
    Column("b", Type.BOOLEAN, pa.bool_(), lambda number: number % 3 == 0),
    Column("dt", Type.DATE, pa.date32(), make_date),
    Column("ts", Type.TIMESTAMP, pa.timestamp("us"), make_timestamp),
    Column("tn", Type.TIMESTAMP, pa.timestamp("ns"), make_timestamp),
    Column(
        "tw", Type.TIMESTAMP, pa.timestamp("us"), make_timestamp, narrow=Column("tw", Type.DATE, pa.date32(), make_date)
    ),
    Column("bin", Type.BINARY, pa.binary(), lambda number: f"x{number % 300}".encode()),
    Column("ns", Type.INTEGER_LIST, pa.list_(pa.int64()), make_list, [[1, None]]),
    Column("ss", Type.TEXT_LIST, pa.list_(pa.string()), lambda number: [WORDS[index] for index in make_list(number)]),
]


def generate_numbers(rng: Random, row_count: int, spread: int) -> Sequence[int]:
    """Integers of magnitude up to about `spread`, in one of the shapes for which layers have an encoding."""
    start = rng.randint(-spread // 3, spread // 3)
    match rng.choice(["few", "few", "random", "random", "random", "ascending", "descending", "runs", "constant"]):
        case "few":
            return rng.choices(range(-2, rng.choice([2, 5, 12])), k=row_count)
        case "random":
            return rng.choices(range(-spread // 3, spread), k=row_count)
        case "ascending":
            return [start + row * spread // row_count for row in range(row_count)]
        case "descending":
            return [start - row // 3 for row in range(row_count)]
        case "runs":
            return [row // 40 % spread for row in range(row_count)]
        case _:
            return [start] * row_count


def generate_values(rng: Random, column: Column, row_count: int, spread: int) -> list[Any]:
    numbers = generate_numbers(rng, row_count, spread)
    by_number = {number: column.make_value(number) for number in set(numbers)}
    values = [by_number[number] for number in numbers]

    def overwrite(replacements: Sequence[Any], fraction: float, end_row: int) -> None:
        for row in rng.sample(range(end_row), math.ceil(end_row * fraction)):
            values[row] = rng.choice(replacements)

    if column.special_values:
        overwrite(
            rng.sample(column.special_values, len(column.special_values) // 2 + 1),
            rng.choice([0, 1e-3, 0.3]),
            row_count,
        )
    if column.has_leading_nulls or rng.random() < 0.2:
        overwrite([None], 0.6, min(row_count // 2, BLOCK_ROWS))
    else:
        overwrite([None], rng.choice([0, 0.05, 0.3] * 5 + [1]), row_count)
    return values
