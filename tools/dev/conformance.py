"""Usage: conformance.py BUILD_EVENTS_JSON BAZEL_EXIT_STATUS TARGETS

Prints a Markdown table of the contract's rules against the configurations that one
`bazel test` ran. A case named Rule7_... proves rule 7. Exits with 0 only if nothing
failed and every rule has a case in every configuration.
"""

import collections
import re
import sys
from xml.etree import ElementTree

import count_tests

RULES = (
    "Once",
    "Buffers",
    "Done",
    "Order",
    "Cancel",
    "Keys",
    "Revocation",
    "Close",
    "Failure",
    "Bounds",
    "Lifetime",
    "A good guest",
    "Trust",
)


def outcome(case: ElementTree.Element) -> str:
    """Returns "passed", "FAILED", or the capability that is lacking and why."""
    if case.find("failure") is not None or case.find("error") is not None:
        return "FAILED"
    skip = case.find("skipped")
    if skip is None:
        return "FAILED" if case.get("result") == "skipped" or case.get("status") == "notrun" else "passed"
    declared = count_tests.DECLARED_SKIP.match(skip.get("message", ""))
    return " ".join(declared.string[declared.end() :].split()) if declared else "FAILED"


def outcomes_by_cell(events: list[count_tests.Json]) -> dict[tuple[int, str], list[str]]:
    cells = collections.defaultdict(list)
    for label, result in count_tests.runs(events):
        for case in count_tests.read_cases(result) or []:
            if rule := re.match(r"Rule(\d+)_", case.get("name", "")):
                cells[int(rule[1]), label].append(outcome(case))
    return cells


def verdict(outcomes: list[str], notes: dict[str, int]) -> str:
    """Returns a cell's text, and numbers each new reason in `notes`."""
    if not outcomes:
        return "NOT RUN"
    if failed := outcomes.count("FAILED"):
        return f"FAILED {failed}/{len(outcomes)}"
    reasons = sorted(set(outcomes) - {"passed"})
    if not reasons:
        return f"passed {len(outcomes)}"
    marks = "".join(f"[{notes.setdefault(reason, len(notes) + 1)}]" for reason in reasons)
    passed = outcomes.count("passed")
    return f"passed {passed}, unsupported {len(outcomes) - passed} {marks}" if passed else f"unsupported {marks}"


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("|", " | ".join(text.ljust(width) for text, width in zip(row, widths)), "|")


def main(events_path: str, bazel_status: str, *targets: str) -> int:
    events = count_tests.read_events(events_path)
    cells = outcomes_by_cell(events)
    notes: dict[str, int] = {}
    rows = [["Rule", *(label.rpartition(":")[2] for label in targets)]]
    for number, name in enumerate(RULES, 1):
        rows.append([f"{number}. {name}", *(verdict(cells[number, label], notes) for label in targets)])
    print_table(rows)
    print("\nThe numbers count test cases.")
    for reason, number in notes.items():
        print(f"- [{number}] {reason}")

    failures = count_tests.count(events, int(bazel_status)).failures
    for failure in failures:
        print("FAILED", failure)
    return 1 if failures or not all(cells.values()) else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
