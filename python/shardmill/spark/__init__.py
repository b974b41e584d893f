"""Reads Shardmill datasets in PySpark.

shardmill.spark.register(spark)
spark.read.format("shardmill").option("store", "s3://bucket/data").load("visits")
"""

import warnings
from importlib import resources
from typing import Any

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from shardmill.spark.source import ShardmillDataSource

__all__ = ["ShardmillDataSource", "register"]

RULE = "PushDown"


def register(spark: SparkSession) -> None:
    """Adds the format `shardmill` to a session, and the optimizer rule that pushes columns and filters down to it."""
    spark.dataSource.register(ShardmillDataSource)
    try:
        _add_rule(spark)
    except (Py4JError, AttributeError) as error:
        # Spark Connect has no JVM to add it to, and another release may have other classes.
        advice = "use the options `columns` and `where` to read less"
        warnings.warn(f"this Spark cannot push columns and filters down to Shardmill; {advice}: {error}", stacklevel=2)


def _add_rule(spark: Any) -> None:
    """Compiles the rule with Janino, which is part of Spark, so that the package needs no jar for each release."""
    methods = spark._jsparkSession.experimental()
    rules = methods.extraOptimizations()
    if any(rules.apply(index).ruleName() == RULE for index in range(rules.size())):
        return
    compiler = spark._jvm.org.codehaus.janino.SimpleCompiler()
    compiler.cook(resources.files(__name__).joinpath(f"{RULE}.java").read_text())
    rule = compiler.getClassLoader().loadClass(RULE).newInstance()
    getattr(methods, "extraOptimizations_$eq")(rules.appended(rule))
