"""psycopg and SQLAlchemy against the server that the PG* variables name."""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import psycopg
import sqlalchemy

ROW = (2, "eu", Decimal("1.25"), date(2026, 1, 2), datetime(2026, 1, 1, 10), [1, 2], ["a"], True)

with psycopg.connect() as connection:
    sql = "select * from orders where id = %s and region = %s and price = %s and day = %s and seen <= %s and paid = %s"
    values = (2, "eu", Decimal("1.25"), date(2026, 1, 2), datetime(2026, 1, 1, 10, tzinfo=UTC), True)
    # From its fifth run, a statement is prepared.
    for binary in [False, True] * 7:
        assert connection.execute(sql, values, binary=binary).fetchall() == [ROW]
    assert connection.execute("select count(*) from orders where id = any(%s)", ([1, 3],)).fetchone() == (2,)
    assert connection.execute("select count(*) from orders where id < %s", (2.5,)).fetchone() == (2,)
    for regions, count in [(["eu", "x"], 3), (["eu,x", 'a"b'], 0)]:
        assert connection.execute("select count(*) from orders where region = any(%s)", (regions,)).fetchone() == (count,)
    odd = connection.execute("select %s, 1::tinyint", (UUID(int=1),), binary=True)
    assert odd.fetchone() == (str(UUID(int=1)), 1)
    assert connection.execute(f"select '{10**35}'::decimal(38,0)").fetchone() == (Decimal(10**35),)
    assert connection.info.parameter_status("shardmill.versions") == "orders=1"
    try:
        connection.execute("select card from orders")
        raise AssertionError("card is hidden")
    except psycopg.errors.UndefinedColumn:
        connection.rollback()
    assert connection.execute("select %s", (None,)).fetchone() == (None,)

engine = sqlalchemy.create_engine("postgresql+psycopg://")
inspector = sqlalchemy.inspect(engine)
assert inspector.get_table_names() == ["orders"]
assert inspector.get_view_names() == []
assert "public" in inspector.get_schema_names()
assert not inspector.has_table("salaries")
assert inspector.get_indexes("orders") == []
assert inspector.get_pk_constraint("orders")["constrained_columns"] == ["id"]
metadata = sqlalchemy.MetaData()
metadata.reflect(engine)
orders = metadata.tables["orders"]
types = [column.type.compile(engine.dialect) for column in orders.columns]
assert types == "BIGINT|TEXT|NUMERIC(10, 2)|DATE|TIMESTAMP WITHOUT TIME ZONE|BIGINT[]|TEXT[]|BOOLEAN".split("|"), types
with engine.connect() as session:
    chosen = sqlalchemy.select(orders).where(orders.c.Region == "eu", orders.c.id > 1).order_by(orders.c.id).limit(1)
    assert session.execute(chosen).all() == [ROW]
print("ok")
