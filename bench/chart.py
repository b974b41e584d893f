#!/usr/bin/env python3
"""Draws docs/speed.svg from the table of loads and warm queries in docs/performance.md."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
PANELS = {"Load ratio": "Loading, with indexes", "Query ratio": "Warm queries, geometric mean"}


def read_table(page: str) -> list[dict[str, str]]:
    table = next(block for block in page.split("\n\n") if block.startswith("| Input") and "Load ratio" in block)
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def draw(rows: list[dict[str, str]]) -> Figure:
    figure = Figure(figsize=(8, 0.9 + 0.3 * len(rows)), layout="constrained")
    names = [row["Input (MB)"].partition(" (")[0] for row in rows]
    for axes, (column, title) in zip(figure.subplots(1, 2, sharey=True), PANELS.items(), strict=True):
        ratios = [float(row[column]) for row in rows]
        bars = axes.barh(names, ratios, color=["#2b6cb0" if ratio >= 1 else "#a0aec0" for ratio in ratios])
        axes.bar_label(bars, [f"{row[column]}x" for row in rows], padding=3)
        axes.axvline(1, color="#1a202c", linewidth=0.8, linestyle=":")
        axes.set(title=title, xticks=[1], xticklabels=["the faster peer"], xlim=(0, max(ratios) * 1.2))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.axes[0].invert_yaxis()
    return figure


if __name__ == "__main__":
    # Text stays text, and ids stay the same, so that the file changes only with the figures.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "shardmill", "font.size": 10}):
        draw(read_table((DOCS / "performance.md").read_text())).savefig(DOCS / "speed.svg", metadata={"Date": None})
