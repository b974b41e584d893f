import json
import time
from datetime import datetime

import pyarrow as pa
import pytest
from samples import ODD_NAME, ROWS, load_samples

import shardmill
from shardmill._program import stream


def test_a_query_gives_every_type_back(store):
    load_samples(store)
    table = shardmill.query("-- all of it\nselect * from t", store=store.location)
    assert table.column_names == ROWS.column_names
    for name in set(ROWS.column_names) - {"ratio"}:
        assert table[name].cast(ROWS[name].type).equals(ROWS[name]), name
    assert str(table["ratio"].to_pylist()) == str(ROWS["ratio"].to_pylist())
    assert shardmill.query("select n from t where n > 9", store=store.location).schema == ROWS.select(["n"]).schema


def test_an_earlier_version_is_found_by_number_or_time(store):
    store.load("t", pa.table({"n": [1]}))
    between = datetime.now().astimezone()
    store.load("t", pa.table({"n": [2]}))
    totals = [shardmill.query("select sum(n) s from t", store=store.location, at=at) for at in (1, between, None)]
    assert [table["s"].to_pylist() for table in totals] == [[1], [1], [3]]


def test_failures_carry_the_message(store, monkeypatch):
    store.load("t", pa.table({"n": [1]}))
    with pytest.raises(shardmill.Error, match="^there is no column m"):
        shardmill.query("select m from t", store=store.location)
    with pytest.raises(shardmill.Error, match="has no shard 99"):
        list(stream(["scan", "t", "--shard=99", "--store", store.location], {}))
    monkeypatch.setenv("SHARDMILL_BINARY", "/nowhere/shardmill")
    with pytest.raises(shardmill.Error, match="cannot find the program /nowhere/shardmill"):
        shardmill.query("select 1")


def shards(store, *flags):
    return [shard["id"] for shard in json.loads(store.run("shards", "t", "--json", *flags))["shards"]]


def scan(store, shard, *flags):
    batches = stream(["scan", "t", "--store", store.location, f"--shard={shard}", *flags], {})
    return pa.Table.from_batches(batches).to_pydict()


def test_shards_are_ruled_out_by_the_bounds_of_all_their_layers(store, tmp_path):
    for first in (0, 100):
        store.load("t", pa.table({"id": range(first, first + 100), "n": range(first, first + 100)}), "--key", "id")
    low, high = shards(store)
    expected = {"n < 100": [low], "n = 150": [high], "n = 1 or n = 150": [low, high], "n > 199": [], "false": []}
    assert {condition: shards(store, "--where", condition) for condition in expected} == expected
    (tmp_path / "change.csv").write_text("id,n\n7,500\n")
    store.run("update", "t", tmp_path / "change.csv")
    (changed,) = shards(store, "--where", "n > 199")
    assert scan(store, changed, "--column=id", "--where=n > 199") == {"id": [7]}


def test_a_scan_takes_any_name_but_no_subquery(store):
    load_samples(store)
    first, _ = shards(store)
    assert scan(store, first, f"--column={ODD_NAME}", "--where=n > 0 -- not the first") == {ODD_NAME: ["b", "c"]}
    with pytest.raises(shardmill.Error, match="subquery"):
        scan(store, first, "--where=n = (select max(n) from t)")


def test_a_hold_outlives_gc_until_it_expires(store):
    holds = {1: "1h", 2: "1ms"}
    for version in (1, 2, 3):
        store.load("t", pa.table({"n": [version]}), "--replace")
    held = {
        at: json.loads(store.run("shards", "t", "--json", "--at", at, "--hold", span)) for at, span in holds.items()
    }
    time.sleep(max(0, held[2]["held_until"] - time.time()) + 0.01)
    store.run("gc", "t", "--keep", "0")
    assert scan(store, held[1]["shards"][0]["id"], "--at=1") == {"n": [1]}
    with pytest.raises(shardmill.Error, match="version 2"):
        scan(store, held[2]["shards"][0]["id"], "--at=2")
    with pytest.raises(shardmill.Error, match="dropped"):
        scan(store, held[1]["shards"][0]["id"], "--id=another")
