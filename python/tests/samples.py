"""Values of every type, chosen where two engines are apt to disagree."""

import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa

NEGATIVE_NAN = struct.unpack(">d", bytes.fromhex("fff8000000000000"))[0]
ODD_NAME = '-it\'s "odd", `too`'


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


TIMES = [
    utc(1500, 1, 1),
    utc(2026, 3, 1, 4, 59, 59, 999_999),
    utc(2026, 3, 1, 5),
    None,
    utc(2026, 3, 2),
    utc(9999, 1, 1),
]
PRICES = [Decimal("-1.50"), Decimal("0.00"), Decimal("1.50"), None, Decimal("99999999.99"), Decimal("0.01")]
ROWS = pa.table(
    {
        "n": [0, 1, 2, 3, 4, 5],
        "big": [-(2**63), -1, 0, None, 2**53 + 1, 2**63 - 1],
        "flag": [True, False, True, None, False, True],
        "ratio": [float("nan"), NEGATIVE_NAN, -0.0, None, 1.5, float("-inf")],
        "price": pa.array(PRICES, pa.decimal128(10, 2)),
        "day": [date(1500, 1, 1), date(1969, 12, 31), date(2026, 3, 1), None, date(2026, 3, 2), date(9999, 12, 31)],
        "time": pa.array(TIMES, pa.timestamp("us", "UTC")),
        "nanos": pa.array([-1001, -1, 999, None, 1000, 1999], pa.timestamp("ns", "UTC")),
        "text": ["100%", "a_b", "it's \\", None, "axb' or '1'='1", "é😀"],
        "blob": [b"\0\xff", b"", b"a", None, b"b", b"c"],
        "doc": ['{"a":1}', "[]", "1", None, '"x"', "true"],
        "tags": [["a", None], [], ["b"], None, ["c"], ["d"]],
        "ticks": pa.array([[-1], [], [1001, None], None, [5], [6]], pa.list_(pa.timestamp("ns", "UTC"))),
        "prices": pa.array([[price] for price in PRICES], pa.list_(pa.decimal128(10, 2))),
        "user.id": [1, 1, 2, None, 2, 3],
        ODD_NAME: ["a", "b", "c", None, "e", "f"],
    }
)


def load_samples(store):
    """Makes dataset t, with two shards of three rows."""
    for first in (0, 3):
        store.load("t", ROWS.slice(first, 3), "--type", "doc=json")
