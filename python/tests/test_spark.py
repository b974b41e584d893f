"""One Spark application, on the cluster of scripts/spark.sh."""

import json
import os
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pytest
from samples import ODD_NAME, ROWS, load_samples

import shardmill
from shardmill._program import find

if "SPARK_MASTER" not in os.environ:
    pytest.skip("needs scripts/spark.sh", allow_module_level=True)

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

import shardmill.spark
from shardmill.spark.conditions import translate

ODD = "`" + ODD_NAME.replace("`", "``") + "`"
PUSHED = [
    "big = -9223372036854775808L", "big > 9007199254740992", "0 <= big", "big in (0, -1)", "big is null", "big <=> 0",
    f"big not in {tuple(range(-1, 20))}", "flag", "not flag", "ratio > 1.5d", "ratio < 1.5d", "ratio = 1.5d",
    "not (ratio >= -1e300d)", "price >= 1.5", "price in (0, 0.01)", "day < date '1582-10-10'", "day = date '1969-12-31'",
    "time >= timestamp '2026-03-01 00:00:00'", "time < timestamp '1582-10-10 00:00:00'",
    "time = timestamp '9999-01-01 00:00:00Z'", "nanos = timestamp_micros(-1)", "nanos > timestamp_micros(0)",
    "nanos <= timestamp_micros(-2)", "nanos != timestamp_micros(1)", "contains(text, '%')", "startswith(text, 'a_')",
    r"endswith(text, '\\')", r"contains(text, 's \\')", r"not startswith(text, 'it\'s \\')", "text > 'z'",
    r"text = 'axb\' or \'1\'=\'1'", "text != '100%'", "doc = '[]'", "tags is null", "`user.id` = 2", f"{ODD} >= 'c'",
    "n = 0 or (n > 3 and not flag)",
]  # fmt: skip
LEFT_TO_SPARK = [
    "ratio = 0d", "ratio = double('nan')", "blob = x'61'", "n % 2 = 0", "n = `user.id`", "not (n > 0 and n % 2 = 0)",
    "text collate utf8_lcase = 'A_B'", r"text < 'a\0'", "n in (1, null)",
]  # fmt: skip


@pytest.fixture(scope="module")
def spark():
    package = str(Path(shardmill.__file__).parent.parent)
    os.environ["PYTHONPATH"] = package
    settings = {
        "spark.executorEnv.PYTHONPATH": package,
        "spark.executorEnv.SHARDMILL_BINARY": find(),
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.shuffle.partitions": "1",
    }
    with SparkSession.builder.master(os.environ["SPARK_MASTER"]).config(map=settings).getOrCreate() as session:
        shardmill.spark.register(session)
        shardmill.spark.register(session)
        yield session


@pytest.fixture(scope="module")
def read(spark, shared_store):
    load_samples(shared_store)
    return lambda name, **options: spark.read.load(name, "shardmill", store=shared_store.location, **options)


def scan_of(frame):
    return frame._jdf.queryExecution().sparkPlan().collectLeaves().head()


def numbers(frame):
    return sorted(row.n for row in frame.select("n").collect())


def test_every_type_arrives(read):
    table = read("t").toArrow().sort_by("n")
    assert table.column_names == ROWS.column_names
    for name in set(ROWS.column_names) - {"ratio", "nanos", "ticks"}:
        assert table[name].to_pylist() == ROWS[name].to_pylist(), name
    assert str(table["ratio"].to_pylist()) == str(ROWS["ratio"].to_pylist())
    assert table["nanos"].cast("int64").to_pylist() == [-2, -1, 0, None, 1, 1]
    assert table["ticks"].cast(pa.list_(pa.int64())).to_pylist() == [[-1], [], [1, None], None, [0], [0]]


def test_a_pushed_filter_gives_sparks_own_answer(spark, read, shared_store):
    """Spark's answers come from one job. Shardmill's are to the conditions that the rule and `translate` make."""
    frame, filters = read("t"), PUSHED + LEFT_TO_SPARK
    expected = frame.select("n", *(f.expr(each).alias(f"c{at}") for at, each in enumerate(filters))).toArrow()
    listing = json.loads(shared_store.run("shards", "t", "--json"))
    types = {column["name"]: column["type"] for column in listing["columns"]}
    for at, each in enumerate(filters):
        tree = json.loads(
            scan_of(frame.where(each)).scan().readSchema().head().metadata().getString("shardmill.filter")
        )
        conditions = translate(tree, types)
        sql = "select n from t where " + " and ".join(f"({condition})" for condition in ["true", *conditions])
        found = set(shardmill.query(sql, store=shared_store.location)["n"].to_pylist())
        wanted = set(expected.filter(expected[f"c{at}"])["n"].to_pylist())
        assert found == wanted if each in PUSHED else found >= wanted, (each, sql)


def test_each_use_of_a_frame_has_its_own_columns_and_shards(spark, read):
    frame = read("t")
    late = frame.where("n > 3 and length(text) > 2").select("price")
    assert list(scan_of(late).schema().fieldNames()) == ["n", "price", "text"]
    assert [scan_of(each).inputPartitions().size() for each in (late, frame)] == [1, 2]
    assert late.count() == 1
    assert frame.count() == 6
    assert numbers(reduce(DataFrame.union, [frame.where(each) for each in ("n < 1", "n > 4", "n > 99")])) == [0, 5]
    frame.createOrReplaceTempView("t")
    assert numbers(spark.sql("select n from t where n > (select max(n) from t where n < 3) and flag")) == [5]


def test_options_choose_columns_and_rows_and_are_checked(read):
    frame = read("t", columns="n, user.id", where="text like 'a%'", version=1)
    assert [tuple(row) for row in frame.collect()] == [(1, 1)]
    exact = read("t", schema="n long, nanos long").where("nanos = 999")
    assert [tuple(row) for row in exact.collect()] == [(2, 999)]
    with pytest.raises(Exception, match="there is no option verison"):
        read("t", verison=1)
    with pytest.raises(Exception, match="there is no dataset nothing"):
        read("nothing")


def test_it_reads_without_the_rule(spark, read):
    spark.conf.set("spark.sql.optimizer.excludedRules", shardmill.spark.RULE)
    try:
        frame = read("t").where("n > 4")
        assert scan_of(frame).inputPartitions().size() == 2
        assert numbers(frame) == [5]
    finally:
        spark.conf.unset("spark.sql.optimizer.excludedRules")


def test_a_frame_keeps_its_version_through_commits_and_gc(read, shared_store):
    shared_store.load("moving", pa.table({"n": [1, 2]}))
    frame = read("moving")
    shared_store.load("moving", pa.table({"n": [3, 4]}), "--replace")
    shared_store.run("gc", "moving", "--keep", "0")
    assert numbers(frame.where("n > 1")) == [2]
