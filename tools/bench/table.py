"""Prints results as a table, a row at a time."""

from collections.abc import Iterator

from rows import Json

_LINE = "{:<36} {:>11} {:>9} {:>9}  {:<16} {:>11} {:>9} {:>9}  {:>7} {:<13} {:>9}  {}"
_HEADER = ("", "Weft", "median", "p99", "baseline", "", "median", "p99", "ratio", "spread", "target", "")


def printable(text: str) -> str:
    """Escapes whatever a peer's text could do to a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _digits(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def _scaled(value: float, units: tuple[str, ...]) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{_digits(value)} {unit}"
        value /= 1000
    return f"{_digits(value)} {units[-1]}"


def _amount(value: float, unit: str) -> str:
    if unit == "ms":
        return f"{value:.1f} ms"
    return f"{value / 1024:.1f} KiB" if unit == "bytes" else f"{value:.0f} instr"


def _figures(figures: Json | None, work: Json) -> tuple[str, ...]:
    """A side's three columns: its rate or amount, its median and its p99."""
    if not figures:
        return "", "", ""
    if "median_us" not in figures:
        unit = "bytes" if "bytes" in figures else "instructions"
        return _amount(figures[unit], unit), "", ""
    rate = ""
    rated = work["count"] > 1 and "bytes_per_second" in figures
    if rated and work["size"] <= 64:
        rate = _scaled(figures["bytes_per_second"] / work["size"], ("/s", "k/s", "M/s", "G/s"))
    elif rated:
        rate = _scaled(figures["bytes_per_second"], ("B/s", "kB/s", "MB/s", "GB/s"))
    return rate, *(_scaled(figures[name] * 1000, ("ns", "us", "ms", "s")) for name in ("median_us", "p99_us"))


def _verdict(check: Json) -> tuple[str, ...]:
    """The last four columns."""
    met = {True: "met", False: "MISSED", None: ""}[check["met"]]
    if "excess" in check:
        limit = check["target"] // 1024 if check["unit"] == "bytes" else check["target"]
        number, unit = _amount(check["excess"], check["unit"]).split()
        return number, f"{unit} more", f"<= {limit}", met
    spread = f"{_digits(check['ratio_min'])}-{_digits(check['ratio_max'])}"
    return _digits(check["ratio"]), spread, f">= {check['target']:g}" if check["target"] else "", met


def _lines(row: Json) -> Iterator[str]:
    if "error" in row:
        yield f"{row['name']:<36} FAILED: {printable(row['error'])}"
        return
    sides, work = row["sides"], row["work"]
    verdicts = {check["baseline"]: _verdict(check) for check in row["checks"]}
    first = (row["name"], *_figures(sides.get("weft"), work))
    for name in [name for name in sides if name != "weft"] or [None]:
        yield _LINE.format(*first, name or "", *_figures(sides.get(name), work), *verdicts.get(name, [""] * 4))
        first = ("",) * 4


class Table:
    def __init__(self) -> None:
        self._suite: str | None = None

    def add(self, row: Json) -> None:
        if row["suite"] != self._suite:
            self._suite = row["suite"]
            facts = [row["where"], row.get("ucx") and f"UCX {row['ucx']}", row.get("link")]
            print(f"\n{self._suite}: {printable('; '.join(filter(None, facts)))}")
            print(_LINE.format(*_HEADER).rstrip())
        for line in _lines(row):
            print(line.rstrip(), flush=True)


def summary(rows: list[Json]) -> str:
    verdicts = [check["met"] for row in rows for check in row.get("checks", ())]
    failed = sum("error" in row for row in rows)
    return f"{verdicts.count(True)} targets met, {verdicts.count(False)} missed, {failed} rows failed"
