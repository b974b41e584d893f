"""What is measured."""

from dataclasses import dataclass
from pathlib import Path

QUERIES = Path(__file__).resolve().parent.parent / "queries"


@dataclass(frozen=True)
class Dataset:
    name: str
    suffix: str
    rows: int = 0
    file: Path | None = None
    """The user's own input, in place of a generated one."""
    sql: Path | None = None

    @staticmethod
    def of_file(file: Path, sql: Path | None) -> Dataset:
        return Dataset(f"own-{file.stem}", file.suffix, file=file, sql=sql)

    def queries(self) -> list[str]:
        sql = self.sql if self.file else QUERIES / f"{self.name}.sql"
        lines = sql.read_text().splitlines() if sql else []
        return [line.rstrip(";") for line in lines if line and not line.startswith("--")]


DATASETS = {
    dataset.name: dataset
    for dataset in [
        Dataset("weblog", ".tsv", 5_000_000),
        Dataset("catalog", ".csv", 3_000_000),
        Dataset("events", ".jsonl", 1_500_000),
        Dataset("decisions", ".jsonl", 50_000),
        Dataset("numeric", ".csv", 6_000_000),
        Dataset("wide", ".csv", 200_000),
        Dataset("sparse", ".jsonl", 1_000_000),
    ]
}

ACCESS_LOG = Dataset("access", ".log", 3_000_000)
"""The weblog as nginx writes it."""
