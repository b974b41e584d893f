"""Compares results by value, whichever engine or protocol encoded them."""

import base64
import math
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from generator.sql import Query, Type
from harness.program import Rows

RELATIVE_TOLERANCE = 1e-9
MAX_PRINTED_ROWS = 6


def normalize_float(value: Any) -> float | str:
    number = float(value)
    return "NaN" if math.isnan(number) else number + 0.0


def normalize_exact_number(value: Any) -> Any:
    if isinstance(value, bool | str):
        raise TypeError("not a number")
    return int(value) if value == int(value) else Decimal(str(value)).normalize()


def normalize_timestamp(value: Any) -> Any:
    time = datetime.fromisoformat(value) if isinstance(value, str) else value
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


NORMALIZERS: dict[Type, Callable[[Any], Any]] = {
    Type.INTEGER: normalize_exact_number,
    Type.DECIMAL: normalize_exact_number,
    Type.FLOAT: normalize_float,
    Type.APPROXIMATE: normalize_float,
    Type.DATE: lambda value: date.fromisoformat(value) if isinstance(value, str) else value,
    Type.TIMESTAMP: normalize_timestamp,
    Type.BINARY: lambda value: base64.b64decode(value) if isinstance(value, str) else value,
}


def normalize_value(value: Any, value_type: Type) -> Any:
    try:
        return value if value is None or value_type not in NORMALIZERS else NORMALIZERS[value_type](value)
    except ArithmeticError, AttributeError, TypeError, ValueError:
        return f"{value!r}, which is not {value_type.value}"


def normalize_rows(rows: Rows, query: Query) -> Rows:
    """Canonical values, in a canonical order unless the query has its own."""
    if rows and len(rows[0]) != len(query.types):
        return rows
    normalized = [tuple(map(normalize_value, row, query.types, strict=True)) for row in rows]
    if query.is_ordered:
        return normalized
    exact = [index for index, kind in enumerate(query.types) if kind is not Type.APPROXIMATE]
    approximate = [index for index in range(len(query.types)) if index not in exact]

    def get_sort_key(row: tuple[Any, ...]) -> tuple[str, list[tuple[str, float]]]:
        values = [row[index] for index in approximate]
        numbers = [("", value) if isinstance(value, float) else (str(value), 0.0) for value in values]
        return repr([row[index] for index in exact]), numbers

    return sorted(normalized, key=get_sort_key)


def are_values_equal(left: Any, right: Any, value_type: Type) -> bool:
    if value_type is Type.APPROXIMATE and isinstance(left, float) and isinstance(right, float):
        return math.isclose(left, right, rel_tol=RELATIVE_TOLERANCE, abs_tol=RELATIVE_TOLERANCE)
    return type(left) is type(right) and left == right


def find_difference(expected: Rows, actual: Rows, query: Query) -> str | None:
    """Both results from their first differing row on, or `None` if they are equal."""
    expected, actual = normalize_rows(expected, query), normalize_rows(actual, query)
    first_difference = 0
    for left, right in zip(expected, actual, strict=False):
        if len(left) != len(right) or not all(map(are_values_equal, left, right, query.types, strict=True)):
            break
        first_difference += 1
    if first_difference == len(expected) == len(actual):
        return None
    return "\n".join(
        f"{label} ({len(rows)} rows), from row {first_difference}: {rows[first_difference:][:MAX_PRINTED_ROWS]}"
        for label, rows in (("expected", expected), ("actual  ", actual))
    )
