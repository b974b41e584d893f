"""How every engine is timed, and how answers are compared."""

import math
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

Rows = list[list[Any]]

WARM_RUNS = 5
TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(\.0+)?(Z|\+00:00)?")


def timed[T](work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def warm(run: Callable[[str], Rows], sql: str) -> tuple[float, Rows]:
    """The best of several runs."""
    return min((timed(partial(run, sql)) for _ in range(WARM_RUNS)), key=lambda result: result[0])


def same(ours: Any, theirs: Any) -> bool:
    """Equal, but for the spelling of times and for the rounding of floats that were added in another order."""
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(same, ours, theirs, strict=True))
    if isinstance(ours, float) and isinstance(theirs, float | int):
        return math.isclose(ours, theirs, rel_tol=1e-9)
    if isinstance(ours, str) and isinstance(theirs, str):
        return TIMESTAMP.sub(r"\1 \2", ours) == TIMESTAMP.sub(r"\1 \2", theirs)
    return bool(ours == theirs)
