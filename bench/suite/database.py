"""A PostgreSQL table, loaded and merely copied out. The server shares the cores."""

import shutil
import subprocess

from suite.datasets import Dataset
from suite.jobs import heading, row
from suite.runner import Runner, run_process
from suite.servers import started

ROUNDS = 3
TABLE = """
create unlogged table orders as select
  n::bigint as id,
  timestamptz '2026-01-01' + n * interval '1.5 seconds' as placed,
  (random() * 200000)::int as customer,
  (array['new', 'paid', 'sent', 'returned'])[1 + n % 4] as status,
  'SKU-' || (random() * 50000)::int as sku,
  (random() * 500)::numeric(10, 2) as price,
  random() as score,
  random() < 0.1 as is_gift,
  md5(n::text) as token
from generate_series(1, {rows}) n
"""
TOTALS = "select count(*), sum(customer), count(distinct sku) from orders"


def database(runner: Runner, _: list[Dataset]) -> None:
    heading("A PostgreSQL table of nine columns", "reader", "rows", "s", "rows a second", "of COPY's rate")
    store, rows = runner.work / "database", max(1_000, round(2_000_000 * runner.scale))
    with started("databases.sh", "POSTGRES_URL") as url:
        psql = ["psql", url, "-XAtq", "-vON_ERROR_STOP=1"]
        run_process([*psql, "-c", TABLE.format(rows=rows), "-c", "vacuum freeze analyze orders"])
        totals = [int(total) for total in subprocess.check_output([*psql, "-c", TOTALS], text=True).split("|")]

        def copy() -> float:
            return run_process([*psql, "-o", "/dev/null", "-c", "copy orders to stdout"]).seconds

        def load(*flags: str) -> float:
            shutil.rmtree(store, ignore_errors=True)
            return runner.shardmill(store, "load", "orders", f"{url}?table=orders", *flags).seconds

        rounds = [(copy(), load(), load("--key", "id")) for _ in range(ROUNDS)]
    with runner.session(store) as run:
        runner.compare("the table's totals", "PostgreSQL", run(TOTALS), [totals])
    best = [min(times) for times in zip(*rounds, strict=True)]
    for reader, seconds in zip(["COPY TO STDOUT, discarded", "load", "load --key"], best, strict=True):
        row(reader, f"{rows:,}", f"{seconds:.2f}", f"{rows / seconds:,.0f}", f"{best[0] / seconds:.0%}")
    shutil.rmtree(store)
