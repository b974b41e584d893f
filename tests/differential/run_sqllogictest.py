"""Runs files of SQLite's sqllogictest corpus. Fails on a wrong answer, or if a file has under 99.5% answered."""

import argparse
import sqlite3
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from harness.program import Program, QueryError
from harness.report import Report, get_error_class
from harness.sqllogictest_database import CorpusDatabase
from harness.sqllogictest_format import hash_values, read_records, render_rows

MIN_ANSWERED_FRACTION = 0.995
MAX_WRONG_GROUPS = 10


def run_file(binary: Path, path: Path) -> Report:
    report, results_by_label = Report(), dict[str, list[str]]()
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(CorpusDatabase(Program(binary, Path(directory)))) as database,
    ):
        for record in read_records(path):
            location = f"at {path}:{record.line_number}"
            if record.header[0] == "statement":
                try:
                    if record.header[1] == "ok":
                        database.execute(record.sql)
                except sqlite3.Error as error:
                    error.add_note(location)
                    raise
                continue
            try:
                rows = database.query_rows(record.sql)
            except QueryError as error:
                report.add_example("refused", get_error_class(str(error)), record.sql, f"{error}\n{location}")
                continue
            _, type_codes, sort_mode, label, *_ = [*record.header, "", ""]
            actual, expected = render_rows(rows, type_codes, sort_mode), record.expected
            if label:
                labelled = results_by_label.setdefault(label, actual if expected is None else expected)
                expected = labelled if expected is None else expected
            if hash_values(actual) == hash_values(expected or []):
                report.outcomes["answered"] += 1
            else:
                details = (
                    f"expected {(expected or [])[:12]}\nactual   {actual[:12]} ({hash_values(actual)})\n{location}"
                )
                # Wrong answers have no message to group by, so they are spread over a few groups.
                report.add_example(
                    "wrong", f"sample {report.outcomes['wrong'] % MAX_WRONG_GROUPS}", record.sql, details
                )
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("paths", type=Path, nargs="+", help="a .test or .test.gz file, or a directory of them")
    options = parser.parse_args()
    files = []
    for path in options.paths:
        if not (found := [path] if path.is_file() else sorted([*path.glob("**/*.test"), *path.glob("**/*.test.gz")])):
            parser.error(f"{path} contains no test file")
        files += found
    has_failed = False
    with ProcessPoolExecutor() as pool:
        for path, report in zip(files, pool.map(partial(run_file, options.binary.resolve()), files), strict=True):
            answered, refused, wrong = (report.outcomes[outcome] for outcome in ("answered", "refused", "wrong"))
            print(
                f"{report.format_examples()}{path}: {answered} answered, {refused} refused, {wrong} wrong", flush=True
            )
            has_failed |= wrong > 0 or answered < MIN_ANSWERED_FRACTION * report.outcomes.total()
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
