"""Outcome counts, and one example for each group of similar failures."""

import re
from collections import Counter
from dataclasses import dataclass, field

MAX_PRINTED_GROUPS = 25


def get_error_class(message: str) -> str:
    """The start of an error message, without the names and numbers that vary between statements."""
    return re.sub(r"""'[^']*'|"[^"]*"|\S*\d\S*""", "_", message.partition("\n")[0])[:60]


@dataclass
class Report:
    outcomes: Counter[str] = field(default_factory=Counter)
    group_sizes: Counter[str] = field(default_factory=Counter)
    #: For each group, the length of its shortest statement and the description of that failure.
    examples: dict[str, tuple[int, str]] = field(default_factory=dict)

    def add_example(self, outcome: str, category: str, sql: str, details: str) -> None:
        group = f"{outcome}: {category}"
        self.merge(Report(Counter([outcome]), Counter([group]), {group: (len(sql), f"{sql}\n{details}")}))

    def merge(self, other: Report) -> None:
        self.outcomes += other.outcomes
        self.group_sizes += other.group_sizes
        for group, example in other.examples.items():
            self.examples[group] = min(example, self.examples.get(group, example))

    def format_examples(self) -> str:
        """The largest groups, wrong answers first."""
        groups = sorted(self.examples, key=lambda group: (not group.startswith("wrong"), -self.group_sizes[group]))
        sections = [
            f"== {self.group_sizes[group]} x {group}\n"
            + (f"{self.examples[group][1]}\n\n" * (rank < MAX_PRINTED_GROUPS))
            for rank, group in enumerate(groups)
        ]
        return "".join(sections)

    def format_counts(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self.outcomes.most_common())
        return f"{self.outcomes.total()} statements: {counts}"
