"""Shardmill's column types as Spark has them."""

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types

NANOS = "timestamp(9)"
SCALARS: dict[str, types.DataType] = {
    "boolean": types.BooleanType(),
    "integer": types.LongType(),
    "float": types.DoubleType(),
    "date": types.DateType(),
    "timestamp": types.TimestampType(),
    NANOS: types.TimestampType(),
    "text": types.StringType(),
    "json": types.StringType(),
    "binary": types.BinaryType(),
}


def spark_type(name: str) -> types.DataType:
    if name.endswith("[]"):
        return types.ArrayType(spark_type(name.removesuffix("[]")))
    if name.startswith("decimal("):
        precision, scale = name.removeprefix("decimal(").removesuffix(")").split(",")
        return types.DecimalType(int(precision), int(scale))
    return SCALARS[name]


def convert(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Spark's times end at microseconds, so finer ones are rounded down. Any other loss is an error."""
    if pa.types.is_list(values.type) and pa.types.is_list(wanted):
        elements = convert(values.values, wanted.value_type)
        return pa.ListArray.from_arrays(values.offsets, elements, wanted, mask=values.is_null())
    if values.type == pa.timestamp("ns") and pa.types.is_timestamp(wanted):
        values = pc.floor_temporal(values, unit="microsecond")
    return values.cast(wanted)
