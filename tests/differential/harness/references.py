"""The reference engines, loaded from the generator's model of the rows."""

import uuid

import duckdb
import psycopg
import pyarrow as pa

from generator.sql import Type
from generator.tables import ALL_COLUMNS, Table
from harness.program import QueryError, Rows

COLUMN_DEFINITIONS = ", ".join(
    f"{column.name} decimal({column.arrow_type.precision},{column.arrow_type.scale})"
    if column.type is Type.DECIMAL
    else f"{column.name} {column.type.value}"
    for column in ALL_COLUMNS
)


class DuckDbReference:
    def __init__(self, tables: list[Table]) -> None:
        self.connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        self.connection.execute("set integer_division = true")
        self.connection.execute("set default_null_order = 'nulls_last_on_asc_first_on_desc'")
        for table in tables:
            rows = table.to_arrow()
            json_index = rows.schema.get_field_index("j")
            self.connection.register("model", rows.set_column(json_index, "j", rows["j"].cast(pa.string())))
            self.connection.execute(f"create table {table.name} ({COLUMN_DEFINITIONS})")
            self.connection.execute(f"insert into {table.name} select * from model")

    def query_rows(self, sql: str) -> Rows:
        try:
            return self.connection.execute(sql).fetchall()
        except duckdb.Error as error:
            raise QueryError(str(error)) from error

    def close(self) -> None:
        self.connection.close()


class PostgresReference:
    """Keeps its tables in a schema of its own, since all workers share the server."""

    def __init__(self, url: str, tables: list[Table]) -> None:
        self.connection = psycopg.connect(url, autocommit=True, prepare_threshold=None, sslmode="disable")
        self.schema = f"differential_{uuid.uuid4().hex}"
        self.connection.execute(
            f"create schema {self.schema}; set search_path = {self.schema}; set timezone = 'UTC'; set jit = off;"
            "set max_parallel_workers_per_gather = 0; set work_mem = '64MB'; set statement_timeout = '20s'"
        )
        for table in tables:
            self.connection.execute(f"create unlogged table {table.name} ({COLUMN_DEFINITIONS})")
            with self.connection.cursor().copy(f"copy {table.name} from stdin") as copy:
                for row in table.rows_by_key.values():
                    copy.write_row(row)

    def query_rows(self, sql: str) -> Rows:
        try:
            return self.connection.execute(sql).fetchall()
        except psycopg.Error as error:
            if self.connection.broken:
                raise
            raise QueryError(str(error)) from error

    def close(self) -> None:
        with self.connection:
            self.connection.execute(f"drop schema {self.schema} cascade")
