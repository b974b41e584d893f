"""Runs scenario directories. Each has a `case.json` with commands (`steps`), a query (`sql`) and its `rows`."""

import argparse
import json
import shutil
import sys
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import Any

from harness.program import CommandError, Program, QueryError, parse_rows


def tag_booleans(value: Any) -> Any:
    """Keeps booleans from comparing equal to 0 and 1."""
    if isinstance(value, list):
        return [tag_booleans(item) for item in value]
    return (value,) if isinstance(value, bool) else value


def find_failure(binary: Path, scenario: Path) -> str | None:
    case = json.loads((scenario / "case.json").read_bytes(), parse_float=Decimal)
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(scenario, directory, dirs_exist_ok=True)
        program = Program(binary, Path(directory))
        try:
            for step in case["steps"]:
                program.run(*step)
            rows = parse_rows(program.run("query", case["sql"], "--format", "json"))
        except (CommandError, QueryError) as error:
            return str(error)
    if tag_booleans(rows) == tag_booleans(case["rows"]):
        return None
    return f"{case['sql']}\n  expected {case['rows']}\n  actual   {rows}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("directories", type=Path, nargs="+", help="a scenario, or a directory of scenarios")
    options = parser.parse_args()
    scenarios = []
    for directory in options.directories:
        if not (cases := sorted(directory.glob("**/case.json"))):
            parser.error(f"{directory} contains no case.json")
        scenarios += [case.parent for case in cases]
    failure_count = 0
    for scenario in scenarios:
        if failure := find_failure(options.binary.resolve(), scenario):
            failure_count += 1
            print(f"{scenario}: {failure}")
    print(f"{len(scenarios)} scenarios: {len(scenarios) - failure_count} passed, {failure_count} failed")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
