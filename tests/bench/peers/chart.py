"""Draws the README's chart from what `make bench-peers` measured: chart.py >docs/peers.svg"""

import json
import math
from pathlib import Path

ROWS = [
    "Tiny job, known graph",
    "Tiny job, new graph",
    "Matrix powers, N = 2048",
    "400 MB round trip",
    "10,000 nodes, first run",
    "10,000 nodes, re-run",
    "Fused chain",
    "Start to first answer",
]
LEFT, DECADE, TOP, PITCH = 190, 220, 44, 26


def x_of(gain):
    return round(LEFT + DECADE * math.log10(gain))


def text(x, y, words, anchor="start"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'


def main():
    figures = json.loads((Path(__file__).parents[3] / "build/peers.json").read_text())
    bottom = TOP + PITCH * len(ROWS)
    parts = [text(16, 24, "Times as fast as the best of TensorFlow, Ray and Dask, on two cores")]
    for tick in (1, 3, 10, 30):
        parts.append(f'<path d="M{x_of(tick)} {TOP - 4}V{bottom}" stroke="#ddd"/>')
        parts.append(text(x_of(tick), bottom + 16, f"{tick}&#215;", "middle"))
    for place, row in enumerate(ROWS):
        peer = min(("TensorFlow", "Ray", "Dask"), key=figures[row].get)
        gain, y = figures[row][peer] / figures[row]["Gpuyard"], TOP + PITCH * place
        parts.append(text(LEFT - 10, y + 13, row, "end"))
        parts.append(f'<path d="M{LEFT} {y}H{x_of(gain)}v17H{LEFT}z" fill="#2a7ab9"/>')
        parts.append(text(max(LEFT, x_of(gain)) + 6, y + 13, f"{gain:.1f}&#215; {peer}"))
    size, font = f'width="740" height="{bottom + 28}"', 'font-family="sans-serif" font-size="13"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>')
    print(f'<rect {size} fill="white"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
