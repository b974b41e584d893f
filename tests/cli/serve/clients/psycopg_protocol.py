"""Types, time zones, cursors and COPY through psycopg, against the server that the PG* variables name."""

import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import psycopg

VALUES = [
    Decimal("-1234567890123456789012345678.0123456789"),
    Decimal("9" * 38),
    Decimal("0.00001"),
    Decimal("0.00"),
    Decimal("10000"),
    math.inf,
    -math.inf,
    1e300,
    date(9999, 12, 31),
    datetime(9999, 12, 31, 23, 59, 59, 999999),
    datetime(1969, 12, 31, 23, 59, 59, 500000),
    datetime(2026, 7, 1, 12, tzinfo=timezone(timedelta(hours=5))),
    time(23, 59, 1, 5),
    timedelta(days=-3, seconds=5, microseconds=7),
    b"\x00\xff",
    [1, None, 3],
    [date(2026, 1, 1)],
    [datetime(2026, 1, 1, 10)],
    [Decimal("1.5")],
    [1.5, math.inf],
]

with psycopg.connect(autocommit=True) as connection:
    for is_binary, placeholder in [(False, "%t"), (True, "%b"), (False, "%b"), (True, "%t")]:
        for value in VALUES:
            [(echoed,)] = connection.execute(f"select {placeholder}", (value,), binary=is_binary)
            assert echoed == value and type(echoed) is type(value), (placeholder, is_binary, value, echoed)
        sql = """select 'NaN'::float8, '{"a": [1]}'::json, array['a,"b', 'NULL', null], array[]::bigint[], null"""
        [(not_a_number, *others)] = connection.execute(sql, binary=is_binary)
        assert math.isnan(not_a_number) and others == [{"a": [1]}, ['a,"b', "NULL", None], [], None], others

with psycopg.connect(options="-c TimeZone=Asia/Tokyo") as connection:
    sql = "select seen, seen::timestamptz, seen::timestamptz::text from orders where id = 1 and seen = %s"
    instant = datetime(2026, 1, 1, 10, tzinfo=UTC)
    for is_binary in [False, True]:
        rows = connection.execute(sql, (instant.astimezone(timezone(timedelta(hours=-3))),), binary=is_binary).fetchall()
        assert rows == [(datetime(2026, 1, 1, 10), instant, "2026-01-01 19:00:00+09")], rows

    for is_binary in [False, True]:
        with connection.cursor("named", binary=is_binary) as cursor:
            cursor.execute("select id from orders where id >= %s order by id", (1,))
            assert cursor.fetchone() == (1,)
            cursor.scroll(1)
            assert cursor.fetchall() == [(3,)]
    with connection.cursor("held", withhold=True) as cursor:
        cursor.itersize = 2
        cursor.execute("select id from orders order by id")
        connection.commit()
        assert list(cursor) == [(1,), (2,), (3,)]

    for copy_format in ["text", "binary"]:
        sql = f"copy (select id, price, E'a\\tb\\\\', null from orders where id = 2) to stdout (format {copy_format})"
        with connection.cursor().copy(sql) as copy:
            copy.set_types(["int8", "numeric", "text", "text"])
            assert list(copy.rows()) == [(2, Decimal("1.25"), "a\tb\\", None)]
print("ok")
