"""Spark's filters as Shardmill conditions. Whatever the two might answer differently is left to Spark."""

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from shardmill.spark.columns import NANOS, spark_type

Node = Mapping[str, Any]
"""An expression, as PushDown.java writes it."""

COMPARISONS = {"EqualTo": "=", "LessThan": "<", "LessThanOrEqual": "<=", "GreaterThan": ">", "GreaterThanOrEqual": ">="}
SEARCHES = {"StartsWith": "{}%", "EndsWith": "%{}", "Contains": "%{}%"}
LIKE_ESCAPES = str.maketrans({"\\": "\\\\", "%": "\\%", "_": "\\_"})
# Linux limits one argument of a program to 128 KB.
MOST_BYTES = 100_000


class Unsupported(Exception):
    pass


def translate(tree: Node, types: Mapping[str, str]) -> list[str]:
    """Conditions that are all true wherever `tree` is. `types` has the columns that may be tested."""
    conditions, room = [], MOST_BYTES
    for part in _operands(tree, "And"):
        try:
            condition = _exactly(part, types)
        except Unsupported:
            continue
        if (size := len(condition.encode()) + len("() and ")) <= room:
            conditions.append(condition)
            room -= size
    return conditions


def _operands(node: Node, kind: str) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        if (node := waiting.pop())["kind"] == kind:
            waiting.extend(reversed(node["children"]))
        else:
            yield node


def _exactly(node: Node, types: Mapping[str, str]) -> str:
    """A condition that is true, false or NULL just where `node` is."""
    kind, children = node["kind"], node.get("children", [])
    if kind in ("And", "Or"):
        return f" {kind.lower()} ".join(f"({_exactly(part, types)})" for part in _operands(node, kind))
    if kind == "Not":
        return f"not ({_exactly(children[0], types)})"
    if kind == "Column":
        return _column(node, types)[0]
    if len(children) == 2 and children[0]["kind"] == "Literal" and kind in COMPARISONS:
        mirrored = COMPARISONS[kind].translate(str.maketrans("<>", "><"))
        return _compared(*_column(children[1], types), mirrored, children[0])
    if not children:
        raise Unsupported
    (name, column_type), constants = _column(children[0], types), children[1:]
    if kind in ("IsNull", "IsNotNull"):
        return f"{name} is null" if kind == "IsNull" else f"{name} is not null"
    if kind in COMPARISONS:
        return _compared(name, column_type, COMPARISONS[kind], constants[0])
    if kind == "EqualNullSafe":
        return f"{name} is not null and ({_compared(name, column_type, '=', constants[0])})"
    if kind in ("In", "InSet") and constants and column_type != NANOS:
        return f"{name} in ({', '.join(_literal(constant, column_type) for constant in constants)})"
    if kind in SEARCHES and column_type in ("text", "json"):
        pattern = SEARCHES[kind].format(_value(constants[0], column_type).translate(LIKE_ESCAPES))
        return f"{name} like {_quote(pattern)}"
    raise Unsupported


def _column(node: Node, types: Mapping[str, str]) -> tuple[str, str]:
    if node["kind"] != "Column" or node["name"] not in types:
        raise Unsupported
    return _quote(node["name"], '"'), types[node["name"]]


def _compared(name: str, column_type: str, operator: str, constant: Node) -> str:
    if column_type == NANOS:
        # Spark sees all the nanoseconds of a microsecond as one value.
        first = int(_value(constant, column_type)) * 1000
        if abs(first) + 1000 >= 1 << 63:
            raise Unsupported
        low, high = f"to_timestamp_nanos({first})", f"to_timestamp_nanos({first + 999})"
        if operator == "=":
            return f"{name} between {low} and {high}"
        return f"{name} {operator} {low if operator in ('<', '>=') else high}"
    return f"{name} {operator} {_literal(constant, column_type)}"


def _literal(constant: Node, column_type: str) -> str:
    value = _value(constant, column_type)
    if column_type in ("boolean", "integer"):
        return value
    if column_type in ("text", "json"):
        return _quote(value)
    # Spark takes -0.0 for 0.0, and one NaN for another.
    if column_type == "float" and math.isfinite(float(value)) and float(value) != 0:
        return f"cast('{value}' as double)"
    if column_type == "date":
        return f"(date '1970-01-01' + {value})"
    if column_type == "timestamp":
        return f"to_timestamp_micros({value})"
    if column_type.startswith("decimal(") and not column_type.endswith("[]"):
        return f"cast('{Decimal(value):f}' as {column_type})"
    raise Unsupported


def _value(constant: Node, column_type: str) -> str:
    """The text of a constant that is not NULL and has the column's own type and collation."""
    if "value" not in constant or constant["type"] != spark_type(column_type).simpleString():
        raise Unsupported
    return str(constant["value"])


def _quote(text: str, mark: str = "'") -> str:
    # An argument cannot hold a NUL, and U+FFFD may stand for bytes that were not UTF-8.
    if "\0" in text or "\ufffd" in text:
        raise Unsupported
    return mark + text.replace(mark, mark * 2) + mark
