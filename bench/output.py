"""The benchmark's rows as a table, as JSON and as a chart."""

import math
from html import escape
from typing import Any

import numpy as np

from report import Row, format_value

LEFT_ALIGNED = {"work", "peer", "target", "verdict", "notes"}
SAMPLES_FOR_P99 = 20


def verdict_of(excess: float | None) -> str:
    if excess is None:
        return "not judged"
    return "met" if excess <= 0 else f"MISSED by {excess:.0%}"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio < 10 else f"{ratio:.0f}×"


def cells_of(row: Row, interfaces: list[str]) -> dict[str, str]:
    peers = {name: f"{name} {format_value(cost, row.unit)}" for name, cost in row.peers.items()}
    rival = peers.pop(row.rival or "", "")
    worst = f"max {format_value(max(row.samples), row.unit)}" if row.by_tail else ""
    return {
        "work": row.work,
        "median": format_value(row.median, row.unit),
        "p99": format_value(row.p99, row.unit) if len(row.samples) >= SAMPLES_FOR_P99 else "",
        **{name: format_value(row.through.get(name)) for name in interfaces},
        "floor": format_value(row.floor, row.unit),
        "peer": rival,
        "ratio": format_ratio(row.ratio) if row.ratio else "",
        "target": "; ".join(target.describe(row) for target in row.targets),
        "verdict": "; ".join(verdict_of(row.excess(target)) for target in row.targets),
        "notes": "; ".join(filter(None, [worst, *peers.values(), row.note])),
    }


def table(rows: list[Row]) -> str:
    interfaces = list(dict.fromkeys(name for row in rows for name in row.through))
    lines, columns = [cells_of(row, interfaces) for row in rows], []
    for heading in lines[0] if lines else ():
        cells = [heading, *(line[heading] for line in lines)]
        if any(cells[1:]):
            align = str.ljust if heading in LEFT_ALIGNED else str.rjust
            columns.append([align(cell, max(map(len, cells))) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def record(row: Row) -> dict[str, Any]:
    judged = [(target.describe(row), row.excess(target)) for target in row.targets]
    return {
        "work": row.work,
        "unit": row.unit,
        "samples": len(row.samples),
        "median": row.median,
        "p99": row.p99 if len(row.samples) >= SAMPLES_FOR_P99 else None,
        "max": float(np.max(row.samples)),
        "through": row.through,
        "floor": row.floor,
        "peers": row.peers,
        "rival": row.rival,
        "ratio": row.ratio,
        "targets": [
            {"target": text, "met": None if excess is None else bool(excess <= 0), "excess": excess}
            for text, excess in judged
        ],
        "note": row.note,
    }


def chart(title: str, rows: list[Row]) -> str:
    """A bar for each row's ratio to its peer, on a logarithmic scale. Losses point left."""
    bars = [(row, row.ratio) for row in rows if row.ratio]
    ratios = [ratio for _, ratio in bars]
    low = math.floor(math.log2(min(0.5, *ratios, 1)))
    high = math.ceil(math.log2(max(2, *ratios, 1)))
    left, span, top, pitch = 400, 380, 56, 20
    width, bottom = left + span + 190, top + pitch * len(bars)

    def x_of(ratio: float) -> float:
        return round(left + span * (math.log2(ratio) - low) / (high - low), 1)

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 12}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(width / 2, 20, title, "middle"),
    ]
    for ratio in (2.0**power for power in range(low, high + 1) if high < 7 or power % 2 == 0):
        colour = "black" if ratio == 1 else "#ddd"
        parts.append(f'<path d="M{x_of(ratio)} {top - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x_of(ratio), top - 10, f"{ratio:g}×", "middle"))
    for index, (row, ratio) in enumerate(bars):
        y, colour = top + pitch * index + pitch / 2, "#2a7ab0" if ratio >= 1 else "#d9772b"
        parts += [
            text(left - 8, y + 4, row.work, "end"),
            f'<path d="M{x_of(1)} {y}H{x_of(ratio)}" stroke="{colour}" stroke-width="13"/>',
            text(x_of(max(ratio, 1)) + 6, y + 4, f"{format_ratio(ratio)} {row.rival}"),
        ]
    return "\n".join([*parts, "</svg>\n"])
