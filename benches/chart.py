#!/usr/bin/env python3
"""Draws docs/performance.svg from the ratios in the first table of figures in performance.md."""

from __future__ import annotations

import re
from html import escape

from servers import ROOT

TITLE = "Times better than the best of Redis and Valkey, which the line marks"
LABELS, PER_TIME, ROW, TOP = 290, 40, 24, 44


def ratios() -> list[tuple[str, float]]:
    table = (ROOT / "docs/performance.md").read_text().split("| Work (connections x depth)")[1]
    rows = [line.split(" | ") for line in table.split("\n\n")[0].splitlines()[2:]]
    measured = [row for row in rows if re.fullmatch(r"[\d.]+x", row[4]) and "p99" not in row[0]]
    return [(row[0].strip("| ").replace("`", ""), float(row[4][:-1])) for row in measured]


def main() -> None:
    bars = ratios()
    width = LABELS + PER_TIME * max(ratio for _, ratio in bars) + 60
    height, even = TOP + ROW * len(bars) + 10, LABELS + PER_TIME
    shapes = [
        f'<rect width="{width:.0f}" height="{height}" fill="white"/>',
        f'<text x="12" y="22" font-weight="bold">{TITLE}</text>',
    ]
    for position, (title, ratio) in enumerate(bars):
        top, length = TOP + ROW * position, round(PER_TIME * ratio)
        shapes += [
            f'<text x="{LABELS - 8}" y="{top + 13}" text-anchor="end">{escape(title)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length}" height="17" fill="#3b74c4"/>',
            f'<text x="{LABELS + length + 6}" y="{top + 13}">{ratio}x</text>',
        ]
    shapes.append(f'<path d="M{even} {TOP - 6}V{height - 10}" stroke="#222"/>')
    start = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}"'
    lines = [f'{start} font-family="sans-serif" font-size="13" fill="#222">', *shapes, "</svg>\n"]
    (ROOT / "docs/performance.svg").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
