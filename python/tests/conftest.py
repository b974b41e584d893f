"""The tests run the program that SHARDMILL_BINARY names, or else the one on PATH."""

import os
import subprocess
import tempfile
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from shardmill._program import find


class Store:
    def __init__(self, location):
        self.location = str(location)

    def run(self, *arguments):
        command = [find(), "--store", self.location, *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout

    def load(self, dataset, table, *flags):
        """Adds one shard."""
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "rows.parquet"
            pq.write_table(table, file)
            self.run("load", dataset, file, *flags)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    """In MinIO, if scripts/test-servers.sh has started one."""
    bucket = os.environ.get("SHARDMILL_TEST_S3")
    return Store(f"{bucket}/python-{uuid.uuid4().hex}" if bucket else tmp_path_factory.mktemp("shared"))
