"""SQL types, literals, and statement templates that render for Shardmill or for a reference engine."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from enum import Enum
from typing import Any


class Type(Enum):
    INTEGER = "bigint"
    FLOAT = "double precision"
    DECIMAL = "decimal(22,4)"
    TEXT = "text"
    BOOLEAN = "boolean"
    DATE = "date"
    TIMESTAMP = "timestamp"
    BINARY = "bytea"
    INTEGER_LIST = "bigint[]"
    TEXT_LIST = "text[]"
    #: A number whose last digits depend on the engine. It is only ever a result column, and never a sort key.
    APPROXIMATE = "approximate"


NUMERIC_TYPES = [Type.INTEGER, Type.FLOAT, Type.DECIMAL]
#: PostgreSQL has `min` and `max` for these.
ORDERED_TYPES = [*NUMERIC_TYPES, Type.TEXT, Type.DATE, Type.TIMESTAMP]
SCALAR_TYPES = [*ORDERED_TYPES, Type.BOOLEAN, Type.BINARY]


@dataclass(frozen=True)
class Expression:
    sql: str
    type: Type
    #: Values that it takes in some row, so that comparisons with them are selective.
    samples: Sequence[Any] = ()


@dataclass(frozen=True)
class Query:
    sql: str
    types: list[Type]
    is_ordered: bool = False


def format_literal(value: Any) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float():
            text = repr(value) if math.isfinite(value) else repr(value).replace("inf", "Infinity").replace("nan", "NaN")
            return f"cast('{text}' as double precision)"
        case str():
            return "'" + value.replace("'", "''") + "'"
        case bytes():
            return f"cast('{value.decode()}' as bytea)"
        case datetime():
            return f"timestamp '{value}'"
        case date():
            return f"date '{value}'"
        case _:
            return f"({value})" if value < 0 else str(value)


def mark_reference_only(sql: str) -> str:
    """Marks text that only the reference engines get, to bridge a documented difference in result types."""
    return f"«{sql}»"


def cast_in_reference(sql: str, result_type: Type) -> str:
    return mark_reference_only("cast(") + sql + mark_reference_only(f" as {result_type.value})")


def mark_parameter(index: int) -> str:
    return f"‹{index}›"


PARAMETER = re.compile(r"‹(\d+)›")
FILE_TABLE = re.compile(r"\bfile_\w+")


@dataclass(frozen=True)
class Statement:
    feature: str
    query: Query
    #: Two lists of values for the parameters, so that a cached plan also runs with other values.
    bindings: tuple[list[Any], list[Any]]
    #: Whether it reads a large table, and so uses only constructs on which DuckDB agrees with PostgreSQL.
    is_large: bool

    @property
    def reads_file(self) -> bool:
        return bool(FILE_TABLE.search(self.query.sql))

    def render_for_reference(self, values: list[Any]) -> str:
        return inline_parameters(re.sub("[«»]", "", self.query.sql), values)

    def render_inline(self, values: list[Any]) -> str:
        return inline_parameters(self._render_template(), values)

    def render_with_placeholders(self, values: list[Any]) -> tuple[str, list[Any]]:
        """The text with `$1`, `$2`..., and the values of those parameters that it uses."""
        numbers: dict[int, int] = {}
        sql = PARAMETER.sub(
            lambda found: f"${numbers.setdefault(int(found[1]), len(numbers) + 1)}", self._render_template()
        )
        return sql, [values[index] for index in numbers]

    def _render_template(self) -> str:
        return FILE_TABLE.sub(r"'\g<0>.parquet'", re.sub("«[^»]*»", "", self.query.sql))


def inline_parameters(sql: str, values: list[Any]) -> str:
    return PARAMETER.sub(lambda found: format_literal(values[int(found[1])]), sql)
