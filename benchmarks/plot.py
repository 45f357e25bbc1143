"""Draws the ratios in the tables of docs/performance.md as docs/images/performance.svg. It needs matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent.parent / "docs"
CHARTS = ["A model", "GEMM", "Attention"]


def rows_under(heading):
    """The cells of each row of the first table in a section."""
    section = (DOCS / "performance.md").read_text(encoding="utf-8").split(f"\n## {heading}\n")[1]
    lines = re.search(r"(?m)(^\|.*\n)+", section)[0].splitlines()
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def main():
    plt.rcParams |= {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "gluonlite"}
    tables = {heading: rows_under(heading) for heading in CHARTS}
    heights = [len(rows) for rows in tables.values()]
    figure, axes = plt.subplots(len(CHARTS), figsize=(7.5, 6), height_ratios=heights, layout="constrained")
    for plot, heading in zip(axes, CHARTS):
        labels = [row[0] for row in tables[heading]]
        gains = [float(row[-1]) - 1 for row in tables[heading]]
        plot.barh(labels, gains, left=1, color=["#2a6fb0" if gain >= 0 else "#d07a2d" for gain in gains])
        plot.axvline(1, color="black", linewidth=0.8)
        plot.set_title(heading, loc="left")
        plot.invert_yaxis()
        plot.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xlabel("gluonlite's speed over the peer's, on an H200")
    figure.savefig(DOCS / "images" / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
