"""SQL on Shardmill datasets, answered as Arrow tables. `shardmill.spark` has the PySpark data source."""

import os
from datetime import UTC, datetime

import pyarrow as pa

from shardmill._program import Error, flags, run

__all__ = ["Error", "query"]


def query(sql: str, *, store: str | os.PathLike[str] | None = None, at: int | str | datetime | None = None) -> pa.Table:
    """Runs one SELECT on datasets or files. A dataset's name alone gives all its rows.

    `store` is a folder or URL, by default the one that the command would use. `at` is a version, or a time at which
    the wanted version was the newest. Raises `Error` with the command's message.
    """
    if isinstance(at, datetime):
        at = at.astimezone(UTC).isoformat()
    output = run(["export", *flags(format="arrow", store=store, at=at), "--", sql, "-"])
    return pa.ipc.open_file(pa.py_buffer(output)).read_all()
