"""Usage: count_tests.py BUILD_EVENTS_JSON BAZEL_EXIT_STATUS

Counts the test cases of one `bazel test`, and exits with 0 only if some passed
and nothing failed. A case may be skipped only for a capability that its
configuration lacks: `GTEST_SKIP() << "capability: ..."`.
"""

import dataclasses
import json
import re
import sys
import urllib.parse
from typing import Any
from xml.etree import ElementTree

# GoogleTest puts the source location on a line before the message.
DECLARED_SKIP = re.compile(r"(.*:\d+\n|unknown file\n)?capability:")

# The first few failed cases have what they said repeated under their names.
EXPLAINED_CASES = 5
MESSAGE_LINES = 12

# A build event, or a part of one.
Json = dict[str, Any]


@dataclasses.dataclass
class Tally:
    passed: int = 0
    declared_skips: int = 0
    failures: list[str] = dataclasses.field(default_factory=list)


def read_cases(result: Json) -> list[ElementTree.Element] | None:
    """Returns the <testcase> elements of a run, or None if it left no report."""
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            path = urllib.parse.unquote(urllib.parse.urlparse(output["uri"]).path)
            try:
                return list(ElementTree.parse(path).iter("testcase"))
            except (OSError, ElementTree.ParseError):
                break
    return None


def count_run(label: str, result: Json, tally: Tally) -> None:
    cases = read_cases(result)
    if cases is None:
        tally.failures.append(f"{label}: {result['status']}, with no readable test.xml")
        return
    any_failed = False
    for case in cases:
        name = ".".join(filter(None, [case.get("classname"), case.get("name")]))
        skip = case.find("skipped")
        faults = [*case.iter("failure"), *case.iter("error")]
        if faults:
            any_failed = True
            lines = [line for fault in faults for line in fault.get("message", "").splitlines()]
            shown = MESSAGE_LINES if len(tally.failures) < EXPLAINED_CASES else 0
            tally.failures.append("\n    ".join([f"{label} {name}", *lines[:shown]]))
        elif skip is not None and DECLARED_SKIP.match(skip.get("message", "")):
            tally.declared_skips += 1
        elif skip is not None or case.get("result") == "skipped" or case.get("status") == "notrun":
            tally.failures.append(f'{label} {name}: skipped, and not with "capability: ..."')
        else:
            tally.passed += 1
    # A leak report or a crash at exit comes after the last case has passed.
    if result["status"] != "PASSED" and not any_failed:
        tally.failures.append(f"{label}: {result['status']} outside its cases")


def read_events(path: str) -> list[Json]:
    with open(path, encoding="utf-8") as lines:
        # An interrupted Bazel leaves its last line unfinished.
        return [json.loads(line) for line in lines if line.endswith("\n")]


def runs(events: list[Json]) -> list[tuple[str, Json]]:
    """Returns the label and the result of each run and shard."""
    last_attempts = {}
    for event in events:
        if "testResult" in event:
            run = event["id"]["testResult"]
            last_attempts[run["label"], run.get("run", 0), run.get("shard", 0)] = event["testResult"]
    return [(label, result) for (label, _, _), result in sorted(last_attempts.items())]


def count(events: list[Json], bazel_status: int) -> Tally:
    tally = Tally()
    for event in events:
        if "targetCompleted" in event["id"]:
            built = event.get("completed", {}).get("success")
            incompatible = event.get("aborted", {}).get("reason") == "SKIPPED"
            if not built and not incompatible:
                tally.failures.append(f"{event['id']['targetCompleted']['label']}: not built")
    for label, result in runs(events):
        count_run(label, result, tally)
    if not tally.failures and bazel_status != 0:
        tally.failures.append(f"Bazel exited with status {bazel_status}")
    if not tally.failures and tally.passed == 0:
        tally.failures.append("no test case ran")
    return tally


def main(events_path: str, bazel_status: str) -> int:
    tally = count(read_events(events_path), int(bazel_status))
    for failure in tally.failures:
        print("FAILED", failure)
    if tally.declared_skips:
        print(f"{tally.declared_skips} skipped for a declared capability")
    print(f"{tally.passed} passed, {len(tally.failures)} failed")
    return 1 if tally.failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
