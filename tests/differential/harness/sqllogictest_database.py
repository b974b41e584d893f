"""Emulates the corpus's DDL and DML, which Shardmill lacks: SQLite applies them, and the changed tables are loaded."""

import json
import re
import sqlite3
from typing import Any

from harness.program import CommandLineClient, Program, Rows

CREATE_VIEW = re.compile(r"create\s+view\s+(.*?)\s+as\b(.*)", re.IGNORECASE | re.DOTALL)


def get_column_type(declared_type: str) -> str:
    if "INT" in declared_type.upper():
        return "integer"
    return "text" if re.search("CHAR|TEXT|CLOB", declared_type.upper()) else "float"


def find_words(sql: str) -> set[str]:
    return set(re.findall(r"\w+", sql.lower()))


class CorpusDatabase:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.client = CommandLineClient(program)
        self.sqlite = sqlite3.connect(":memory:", autocommit=True)
        self.loaded_tables: dict[str, tuple[list[Any], list[Any]]] = {}
        #: Each view's name and definition as a CTE, in order of creation.
        self.views: list[tuple[str, str]] = []
        self.is_stale = False

    def execute(self, sql: str) -> None:
        self.sqlite.execute(sql)
        self.is_stale = True

    def query_rows(self, sql: str) -> Rows:
        if self.is_stale:
            self.synchronize_schema()
        names, definitions = find_words(sql) if self.views else set(), list[str]()
        for name, definition in reversed(self.views):
            if name in names:
                names |= find_words(definition)
                definitions.insert(0, definition)
        return self.client.query_rows(f"with {', '.join(definitions)} {sql}" if definitions else sql)

    def synchronize_schema(self) -> None:
        self.views, self.is_stale = [], False
        for kind, name, sql in self.sqlite.execute("select type, lower(name), sql from sqlite_schema").fetchall():
            if kind == "table":
                self.load_table(name)
            elif kind == "view" and (view := CREATE_VIEW.match(sql)):
                self.views.append((name, f"{view[1]} as ({view[2]})"))

    def load_table(self, name: str) -> None:
        columns = self.sqlite.execute("select name, type from pragma_table_info(?)", [name]).fetchall()
        rows = self.sqlite.execute(f'select * from "{name}"').fetchall()
        if self.loaded_tables.get(name) == (columns, rows):
            return
        self.loaded_tables[name] = (columns, rows)
        names = [column for column, _ in columns]
        # JSON tells NULL from empty text, but only a CSV header can describe a table without rows.
        lines = [json.dumps(dict(zip(names, row, strict=True))) for row in rows] or [",".join(names)]
        file_name, flags = (f"{name}.jsonl", []) if rows else (f"{name}.csv", ["--header"])
        (self.program.directory / file_name).write_text("\n".join(lines) + "\n")
        flags += [f"--type={column}={get_column_type(declared_type)}" for column, declared_type in columns]
        self.program.run("load", name, file_name, "--replace", "--force", *flags)

    def close(self) -> None:
        self.client.close()
        self.sqlite.close()
