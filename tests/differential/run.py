"""Compares Shardmill's answers to generated statements with those of PostgreSQL and DuckDB.

Run it under scripts/databases.sh, which sets POSTGRES_URL. It fails if an answer is wrong, or if Shardmill refuses a
statement that PostgreSQL answers, other than for an overflow or a division by zero.
"""

import argparse
import math
import os
import random
import sys
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from itertools import count, islice
from pathlib import Path

from generator.statements import FEATURES
from harness.report import Report
from harness.rounds import Settings, run_round

#: Each round has new tables. It runs long enough that building them takes a small part of its time.
MAX_ROUND_STATEMENTS = 10_000
#: With more skipped statements and data errors than this, the run has checked too little to pass.
MIN_CORRECT_FRACTION = 0.97


def parse_features(text: str) -> list[str]:
    if unknown := set(text.split(",")) - FEATURES.keys():
        raise argparse.ArgumentTypeError(f"unknown features: {', '.join(sorted(unknown))}")
    return text.split(",")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--binary", type=lambda text: Path(text).resolve())
    subject.add_argument("--validate", action="store_true", help="test the generator: compare DuckDB with PostgreSQL")
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--statements", type=int, help="run this many statements")
    length.add_argument("--seconds", type=float, help="run for this long")
    length.add_argument("--index", type=int, help="run only this statement of --seed")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the seed of the first round")
    parser.add_argument("--features", type=parse_features, help=f"comma-separated, of: {', '.join(FEATURES)}")
    parser.add_argument("--workers", type=int, default=os.process_cpu_count(), help="default: one for each core")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="keep each round's store and files here")
    options = parser.parse_args()
    if "POSTGRES_URL" not in os.environ:
        parser.error("POSTGRES_URL is not set; run this under scripts/databases.sh")
    return options


def plan_rounds(options: argparse.Namespace, deadline: float) -> Iterator[tuple[int, range]]:
    """Each round's seed and statement indexes."""
    if options.index is not None:
        yield options.seed, range(options.index, options.index + 1)
    elif options.statements is not None:
        size = max(1, min(MAX_ROUND_STATEMENTS, math.ceil(options.statements / options.workers)))
        for seed, start in enumerate(range(0, options.statements, size), options.seed):
            yield seed, range(min(size, options.statements - start))
    else:
        seeds = count(options.seed)
        while time.time() < deadline:
            yield next(seeds), range(MAX_ROUND_STATEMENTS)


def main() -> int:
    options, start_time, report = parse_options(), time.time(), Report()
    features = options.features or [name for name, feature in FEATURES.items() if feature.is_large or options.binary]
    deadline = start_time + (math.inf if options.seconds is None else options.seconds)
    settings = Settings(options.binary, os.environ["POSTGRES_URL"], features, options.keep, deadline)
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    rounds = plan_rounds(options, deadline)
    running: set[Future[Report]] = set()
    with ProcessPoolExecutor(options.workers) as pool:
        while True:
            running |= {
                pool.submit(run_round, settings, *plan) for plan in islice(rounds, options.workers - len(running))
            }
            if not running:
                break
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                report.merge(future.result())
            print(f"{time.time() - start_time:.0f} s: {report.format_counts()}", file=sys.stderr)
    print(f"{report.format_examples()}first seed {options.seed}, {report.format_counts()}")
    outcomes = report.outcomes
    is_conclusive = outcomes["correct"] >= max(1, MIN_CORRECT_FRACTION * outcomes.total())
    return int(outcomes["wrong"] > 0 or outcomes["refused"] > 0 or not is_conclusive)


if __name__ == "__main__":
    sys.exit(main())
