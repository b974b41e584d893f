"""The file format of SQLite's sqllogictest corpus, and its rules for rendering results."""

import gzip
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from harness.program import Rows

DIALECT = "postgresql"
HASHED_RESULT = re.compile(r"\d+ values hashing to [0-9a-f]{32}")


@dataclass(frozen=True)
class Record:
    line_number: int
    #: The words of `statement ok|error` or of `query TYPES [SORT_MODE [LABEL]]`.
    header: list[str]
    sql: str
    #: `None` if the record has no result section.
    expected: list[str] | None


def read_records(path: Path) -> Iterator[Record]:
    """The statements and queries that apply to PostgreSQL."""
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    numbered = (pair for pair in enumerate(content.decode().splitlines(), 1) if not pair[1].startswith("#"))
    for is_blank, paragraph in groupby(numbered, key=lambda pair: not pair[1].strip()):
        if is_blank:
            continue
        lines, applies = list(paragraph), True
        while (header := lines[0][1].split())[0] in ("skipif", "onlyif"):
            applies &= (header[1] == DIALECT) == (header[0] == "onlyif")
            del lines[0]
        if not applies or header[0] == "hash-threshold":
            continue
        if header[0] == "halt":
            return
        if header[0] not in ("statement", "query"):
            raise ValueError(f"{path}:{lines[0][0]}: unknown record type {header[0]}")
        sql, separator, results = "\n".join(line for _, line in lines[1:]).partition("\n----")
        yield Record(lines[0][0], header, sql, results.splitlines()[1:] if separator else None)


def render_value(value: Any, type_code: str) -> str:
    if value is None:
        return "NULL"
    if type_code == "T":
        return re.sub(r"[^ -~]", "@", str(int(value) if isinstance(value, bool) else value)) or "(empty)"
    if isinstance(value, str):
        # SQLite converts text by its numeric prefix.
        prefix = re.match(r"\s*[-+]?\d+(\.\d+)?", value)
        value = float(prefix[0]) if prefix else 0
    return str(int(value)) if type_code == "I" else f"{float(value) + 0.0:.3f}"


def render_rows(rows: Rows, type_codes: str, sort_mode: str) -> list[str]:
    if rows and len(rows[0]) != len(type_codes):
        return [f"{len(rows[0])} columns instead of {len(type_codes)}"]
    rendered = [list(map(render_value, row, type_codes, strict=True)) for row in rows]
    values = [value for row in (sorted(rendered) if sort_mode == "rowsort" else rendered) for value in row]
    return sorted(values) if sort_mode == "valuesort" else values


def hash_values(values: list[str]) -> str:
    """The hashed form of a result, which `values` may already be."""
    if len(values) == 1 and HASHED_RESULT.fullmatch(values[0]):
        return values[0]
    digest = hashlib.md5("".join(f"{value}\n" for value in values).encode(), usedforsecurity=False)
    return f"{len(values)} values hashing to {digest.hexdigest()}"
