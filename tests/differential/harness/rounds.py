"""One round: the tables of one seed, and a range of its statements."""

import re
import shlex
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from generator.sql import Statement
from generator.statements import FEATURES, generate_statement
from generator.tables import generate_database
from harness.comparison import find_difference
from harness.program import Program, QueryError, Rows
from harness.references import DuckDbReference, PostgresReference
from harness.report import Report, get_error_class
from harness.targets import Target, build_store, open_targets

#: Whether these occur depends on the order of evaluation, which SQL leaves open.
DATA_ERROR = re.compile(r"division by zero|out of range|(?<!stack )overflow|does not fit (in )?(64 bits|38 digits)")


@dataclass(frozen=True)
class Settings:
    #: `None` tests DuckDB instead of Shardmill, to validate the generator.
    binary: Path | None
    postgres_url: str
    features: list[str]
    keep_directory: Path | None
    #: In seconds since the epoch.
    deadline: float


class Round:
    def __init__(self, settings: Settings, seed: int, stack: ExitStack) -> None:
        self.settings, self.seed, self.report = settings, seed, Report()
        self.database = generate_database(seed)
        tables = self.database.datasets + self.database.files
        self.duckdb = stack.enter_context(closing(DuckDbReference(tables)))
        self.postgres = stack.enter_context(closing(PostgresReference(settings.postgres_url, tables)))
        if not settings.binary:
            self.targets = [Target("DuckDB", False, self.query_duckdb)]
            return
        directory = tempfile.TemporaryDirectory(
            prefix=f"seed-{seed}-", dir=settings.keep_directory, delete=not settings.keep_directory
        )
        program = Program(settings.binary, Path(stack.enter_context(directory)).resolve())
        build_store(program, self.database)
        self.targets = open_targets(program, stack)

    def query_duckdb(self, statement: Statement, values: list[Any]) -> Rows:
        return self.duckdb.query_rows(statement.render_for_reference(values))

    def run_statement(self, index: int) -> None:
        rng = Random(f"{self.seed}/{index}")
        statement = generate_statement(rng, self.database, self.settings.features, is_portable=not self.settings.binary)
        target = rng.choice([target for target in self.targets if not (target.is_server and statement.reads_file)])
        # On a server, the second execution finds the plan of the first in the cache.
        for values in statement.bindings[: 1 + target.is_server]:
            if failure := self.find_failure(statement, values, target):
                outcome, category, details = failure
                context = f"seed {self.seed}, index {index}, {target.name}"
                if target.is_server:
                    context += f", parameters {statement.render_with_placeholders(values)[1]}"
                details = f"{details}\n{context}\nreproduce: {self.format_command(index)}"
                self.report.add_example(outcome, category, statement.render_inline(values), details)
                return
        self.report.outcomes["correct"] += 1

    def find_failure(self, statement: Statement, values: list[Any], target: Target) -> tuple[str, str, str] | None:
        """The outcome, its category and its details, unless the result is correct."""
        actual: Rows | QueryError
        try:
            actual = target.query_rows(statement, values)
        except QueryError as error:
            actual = error
        # DuckDB is faster on large tables. PostgreSQL decides whenever the two results do not match.
        if statement.is_large and self.settings.binary and not isinstance(actual, QueryError):
            with suppress(QueryError):
                if not find_difference(self.query_duckdb(statement, values), actual, statement.query):
                    return None
        try:
            expected = self.postgres.query_rows(statement.render_for_reference(values))
        except QueryError as error:
            return "skipped", f"PostgreSQL: {get_error_class(str(error))}", str(error)
        if isinstance(actual, QueryError):
            message = str(actual)
            return "data error" if DATA_ERROR.search(message) else "refused", get_error_class(message), message[:600]
        difference = find_difference(expected, actual, statement.query)
        return ("wrong", statement.feature, difference) if difference else None

    def format_command(self, index: int) -> str:
        command = ["scripts/databases.sh", sys.executable, "tests/differential/run.py"]
        command.append(f"--binary={self.settings.binary}" if self.settings.binary else "--validate")
        if self.settings.features != list(FEATURES):
            command.append(f"--features={','.join(self.settings.features)}")
        return shlex.join([*command, f"--seed={self.seed}", f"--index={index}"])


def run_round(settings: Settings, seed: int, indexes: range) -> Report:
    with ExitStack() as stack:
        current = Round(settings, seed, stack)
        for index in indexes:
            if time.time() > settings.deadline:
                break
            current.run_statement(index)
        return current.report
