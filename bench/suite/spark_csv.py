"""Spark's own CSV-to-Parquet job, for spark-submit: spark_csv.py CSV FOLDER [SCHEMA]."""

import sys

from pyspark.sql import SparkSession


def convert(file: str, folder: str, schema: str | None = None) -> None:
    with SparkSession.builder.getOrCreate() as spark:
        spark.read.csv(file, schema, header=True, escape='"', inferSchema=schema is None).write.parquet(folder)


if __name__ == "__main__":
    convert(*sys.argv[1:])
