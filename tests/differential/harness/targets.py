"""The configurations under test: each interface of Shardmill, on one thread and on several."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pyarrow import parquet

from generator.sql import Statement
from generator.tables import Database
from harness.program import CommandLineClient, Program, Rows
from harness.server import Server


@dataclass(frozen=True)
class Target:
    name: str
    #: A server takes parameters and caches plans, but reads no files.
    is_server: bool
    query_rows: Callable[[Statement, list[Any]], Rows]


def build_store(program: Program, database: Database) -> None:
    for table in database.datasets:
        for index, change in enumerate(table.changes):
            file_name = f"{table.name}-{index}.parquet"
            parquet.write_table(change.rows, program.directory / file_name)
            program.run(change.command, table.name, file_name, *change.flags)
    for table in database.files:
        parquet.write_table(table.to_arrow(), program.directory / f"{table.name}.parquet", row_group_size=3000)


def query_inline(client: CommandLineClient, statement: Statement, values: list[Any]) -> Rows:
    return client.query_rows(statement.render_inline(values))


def query_with_parameters(query: Callable[[str, list[Any]], Rows], statement: Statement, values: list[Any]) -> Rows:
    return query(*statement.render_with_placeholders(values))


def open_targets(program: Program, stack: ExitStack) -> list[Target]:
    targets = []
    for thread_count in (1, 4):
        configured = replace(program, thread_count=thread_count)
        client = stack.enter_context(closing(CommandLineClient(configured)))
        server = stack.enter_context(closing(Server(configured)))
        suffix = f"with thread count {thread_count}"
        targets += [Target(f"command line {suffix}", False, partial(query_inline, client))] * 3
        targets.append(Target(f"HTTP {suffix}", True, partial(query_with_parameters, server.query_over_http)))
        targets.append(
            Target(f"Postgres protocol {suffix}", True, partial(query_with_parameters, server.query_over_postgres))
        )
    return targets
