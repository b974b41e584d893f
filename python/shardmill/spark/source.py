"""The data source. Spark makes it and plans with it in processes on the driver, and sends its reader to the tasks."""

import csv
import json
import os
import time
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructField, StructType

from shardmill._program import Error, flags, run, stream
from shardmill.spark.columns import convert, spark_type
from shardmill.spark.conditions import translate

OPTIONS = ("path", "store", "at", "version", "columns", "where", "hold", "allowFailed")
USUAL_HOLD = "24h"
FILTER = "shardmill.filter"


class ShardmillDataSource(DataSource):
    """One version of a dataset, chosen when `load` is called. docs/python.md has the options."""

    @classmethod
    def name(cls) -> str:
        return "shardmill"

    def __init__(self, options: MutableMapping[str, str]) -> None:
        super().__init__(options)
        if unknown := sorted(set(options) - {name.lower() for name in OPTIONS}):
            raise Error(f"there is no option {unknown[0]}; the options are {', '.join(OPTIONS[1:])}")
        if "path" not in options:
            raise Error('name one dataset, as in load("visits")')
        at, self._hold = options.get("version", options.get("at")), options.get("hold", USUAL_HOLD)
        found = _list_shards(flags(store=options.get("store"), at=at, hold=self._hold, where="false"), options["path"])
        store = options.get("store", found["store"])
        store = store if "://" in store else os.path.abspath(store)
        self._dataset: str = found["dataset"]
        self._version = flags(store=store, id=found["id"], at=found["version"])
        self._types: dict[str, str] = {column["name"]: column["type"] for column in found["columns"]}

    def schema(self) -> StructType:
        chosen = self.options.get("columns")
        names = next(csv.reader([chosen], skipinitialspace=True)) if chosen else list(self._types)
        if unknown := [name for name in names if name not in self._types]:
            raise Error(f"{self._dataset} has no column {unknown[0]}; its columns are {', '.join(self._types)}")
        return StructType([StructField(name, spark_type(self._types[name])) for name in names])

    def reader(self, schema: StructType) -> DataSourceReader:
        conditions = [self.options["where"]] if "where" in self.options else []
        if tree := schema[0].metadata.get(FILTER):
            # Under a schema of the user's own, Spark compares values that have been cast.
            plain = {field.name: field.dataType for field in schema}
            types = {name: own for name, own in self._types.items() if plain.get(name) == spark_type(own)}
            conditions += translate(json.loads(tree), types)
        # The line break ends a comment.
        selection = self._version + flags(where=" and ".join(f"({each}\n)" for each in conditions) or None)
        listing = _list_shards(selection + flags(hold=self._hold), self._dataset)
        scan = [*selection, *(f"--column={name}" for name in schema.names)]
        scan += ["--allow-failed"] * (self.options.get("allowFailed", "").lower() == "true")
        return ShardReader(
            dataset=self._dataset,
            shards=[shard["id"] for shard in listing["shards"]],
            scan=scan,
            schema=to_arrow_schema(schema, timezone="UTC"),
            hold=self._hold,
            renew_at=listing["held_until"] and (time.time() + listing["held_until"]) / 2,
            driver_variables={name: value for name, value in os.environ.items() if _is_for_stores(name)},
        )


# Its repr would show the driver's keys.
@dataclass(repr=False)
class ShardReader(DataSourceReader):
    dataset: str
    shards: list[int]
    scan: list[str]
    schema: pa.Schema
    hold: str
    renew_at: float | None
    """From this time on tasks renew the hold, so that a job may outlast it."""
    driver_variables: dict[str, str]

    def __getstate__(self) -> dict[str, Any]:
        # A task needs only its own shard, and Spark asks this very object for the partitions.
        return {**self.__dict__, "shards": []}

    def partitions(self) -> list[InputPartition]:
        return [InputPartition(shard) for shard in self.shards]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        # Spark makes up one partition where there is none.
        if partition.value is None:
            return
        hold = self.hold if self.renew_at and time.time() > self.renew_at else None
        arguments = ["scan", *self.scan, *flags(shard=partition.value, hold=hold), "--cache-size=0", "--", self.dataset]
        for batch in stream(arguments, _task_environment(self.driver_variables)):
            columns = [convert(values, field.type) for values, field in zip(batch.columns, self.schema, strict=True)]
            yield pa.RecordBatch.from_arrays(columns, schema=self.schema)


def _list_shards(arguments: list[str], dataset: str) -> Any:
    return json.loads(run(["shards", "--json", *arguments, "--", dataset]))


def _is_for_stores(variable: str) -> bool:
    return variable.startswith("AWS_") or variable == "HADOOP_USER_NAME"


def _task_environment(driver: Mapping[str, str]) -> dict[str, str]:
    """The driver's keys replace all of an executor's. Without them, an executor's own way to log in comes first."""
    if "AWS_ACCESS_KEY_ID" in driver:
        variables = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | dict(driver)
    else:
        variables = {**driver, **os.environ}
    if task := TaskContext.get():
        variables |= dict.fromkeys(["RAYON_NUM_THREADS", "TOKIO_WORKER_THREADS"], str(task.cpus()))
    return variables
