"""Awkward inputs for the tour of all commands. Each has a key `k`, a number `n` and a text `s`."""

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


@dataclass(frozen=True)
class Shape:
    name: str
    rows: int
    lines: Callable[[random.Random, int], Iterator[str]]
    suffix: str = ".csv"
    files: int = 1
    flags: tuple[str, ...] = ()
    versions: int = 0
    """Further loads of one row each."""
    layers: int = 0
    """Updates, each of another column."""

    def write(self, folder: Path, rows: int) -> None:
        lines = self.lines(random.Random(self.name), rows)
        header = [next(lines)] if self.suffix == ".csv" else []
        folder.mkdir(parents=True)
        each = -(-rows // self.files)
        for first in range(0, rows, each):
            with (folder / f"{first}{self.suffix}").open("w") as file:
                file.writelines(header)
                file.writelines(next(lines) for _ in range(min(each, rows - first)))


def words(rng: random.Random, count: int) -> list[str]:
    return ["".join(rng.choices(SYLLABLES, k=rng.randint(1, 4))) for _ in range(count)]


def meters(rng: random.Random, rows: int) -> Iterator[str]:
    yield "k,n,s,at,volts\n"
    places = words(rng, 3_000)
    for k in range(rows):
        at = f"2026-{1 + k * 12 // rows:02}-{1 + k % 28:02} {k % 24:02}:{k % 60:02}:00"
        yield f"{k},{k * 7919 % 1_000},{places[k * k % len(places)]},{at},{rng.gauss(230, 3):.2f}\n"


def survey(rng: random.Random, rows: int) -> Iterator[str]:
    questions, answers = 4_000, ["1", "2", "3", "4", "5", "", ""]
    yield ",".join(["k", "n", "s", *(f"q{question}" for question in range(questions))]) + "\n"
    for k, s in enumerate(words(rng, rows)):
        yield ",".join([str(k), str(k % 1_000), s, *rng.choices(answers, k=questions)]) + "\n"


def attributes(rng: random.Random, rows: int) -> Iterator[str]:
    names, values = [f"a{number}" for number in range(6_000)], words(rng, 500)
    for k in range(rows):
        own = dict(zip(rng.choices(names, k=6), rng.choices(values, k=6), strict=True))
        yield json.dumps({"k": k, "n": k % 1_000, "s": rng.choice(values), **own}) + "\n"


def articles(rng: random.Random, rows: int) -> Iterator[str]:
    yield "k,n,s,body\n"
    vocabulary = words(rng, 50_000)
    sentences = [" ".join(vocabulary[int(50_000 ** rng.random()) - 1] for _ in range(15)) for _ in range(40_000)]
    for k in range(rows):
        yield f'{k},{k % 1_000},{vocabulary[k % 700]},"' + ".\n".join(rng.choices(sentences, k=200)) + '"\n'


SHAPES = [
    Shape("small", 200, meters),
    Shape("long", 6_000_000, meters),
    Shape("wide", 10_000, survey),
    Shape("sparse", 100_000, attributes, ".jsonl"),
    Shape("text", 12_000, articles, flags=("--text", "body")),
    Shape("files", 200_000, meters, files=20_000),
    Shape("versions", 100_000, meters, versions=500),
    Shape("layers", 2_000_000, meters, layers=100),
]
