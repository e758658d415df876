"""Draws a sweep as an SVG: speed against size, with a panel for each suite and kind."""

import math
from collections.abc import Callable, Iterator
from xml.sax.saxutils import escape

from rows import Json, size_name

_WIDTH, _HEIGHT = 310, 240  # Of a panel.
_LEFT, _RIGHT, _TOP, _BOTTOM = 68, 288, 32, 200  # Of the axes within it.
_STYLE = """<style>
text { font: 11px sans-serif; fill: #333 }
.title { font-weight: bold }
.grid { stroke: #ddd }
.weft { stroke: #0b62c4; stroke-width: 2; fill: none }
.baseline { stroke: #c2570c; stroke-width: 2; stroke-dasharray: 5 3; fill: none }
</style>"""


def _text(x: float, y: float, text: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" class="{style}">{escape(text)}</text>'


def _path(points: list[tuple[float, float]], style: str) -> str:
    return f'<polyline class="{style}" points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}"/>'


def _log_scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    span = math.log(high / low) or 1
    return lambda value: start + (end - start) * math.log(value / low) / span


def _panel(title: str, rows: list[Json], decades: range) -> Iterator[str]:
    sizes = [row["work"]["size"] for row in rows]
    x = _log_scale(min(sizes), max(sizes), _LEFT, _RIGHT)
    y = _log_scale(10 ** decades[0], 10 ** decades[-1], _BOTTOM, _TOP)
    yield _text(_LEFT, _TOP - 12, title, style="title")
    for decade in decades:
        height = y(10**decade)
        yield _path([(_LEFT, height), (_RIGHT, height)], "grid")
        yield _text(_LEFT - 6, height + 4, f"{10 ** (decade % 3)} {' kMGT'[decade // 3].strip()}B/s", "end")
    for size in sizes[::2]:
        yield _path([(x(size), _TOP), (x(size), _BOTTOM)], "grid")
        yield _text(x(size), _BOTTOM + 16, size_name(size), "middle")
    for index, name in enumerate(rows[0]["sides"]):
        style = "weft" if name == "weft" else "baseline"
        yield _path([(x(size), y(row["sides"][name]["bytes_per_second"])) for size, row in zip(sizes, rows)], style)
        height = _BOTTOM - 26 + 14 * index
        yield _path([(_RIGHT - 90, height), (_RIGHT - 66, height)], style)
        yield _text(_RIGHT - 60, height + 4, "Weft" if name == "weft" else name)


def svg(rows: list[Json]) -> str:
    """Takes the rows of the JSON. The panels of a suite share their speed axis."""
    suites: dict[str, dict[str, list[Json]]] = {}
    for row in rows:
        if "error" not in row:
            suites.setdefault(row["suite"], {}).setdefault(row["work"]["kind"], []).append(row)
    width, height = _WIDTH * max(map(len, suites.values()), default=1), _HEIGHT * len(suites)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        "<title>Speed against transfer size</title>",
        _STYLE,
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for line, (suite, kinds) in enumerate(suites.items()):
        speeds = [side["bytes_per_second"] for rows in kinds.values() for row in rows for side in row["sides"].values()]
        decades = range(int(math.log10(min(speeds))), int(math.log10(max(speeds))) + 2)
        for column, (kind, rows) in enumerate(kinds.items()):
            version = f", UCX {rows[0]['ucx']}" if rows[0].get("ucx") else ""
            parts.append(f'<g transform="translate({column * _WIDTH} {line * _HEIGHT})">')
            parts += [*_panel(f"{suite} {kind}{version}", rows, decades), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
