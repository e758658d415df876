"""Usage: check_includes.py BAZEL_QUERY_XML FILES

Checks that each include comes from a direct dependency of the file's target.
The compiler cannot: it finds an undeclared Abseil in /usr/include, even for a
consumer that has its own. Also keeps vendor headers inside the backends.

A target may list again a header of something that it depends on, to re-export
it. That header's includes are checked against the dependency.
"""

import os
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
VENDOR_HEADERS = ("ucp/", "ucs/", "uct/", "ucm/", "infiniband/", "rdma/")
VENDOR_USERS = ("ucx/", "verbs/", "libfabric/", "tools/bench/", "testing/efa/", "testing/gpu/verbs_shim.cc")
CUDA_USERS = ("cuda/", "testing/gpu/", "testing/conformance/cuda_", "testing/conformance/device_")
GOOGLETEST = ["@com_google_googletest//:gtest", "@com_google_googletest//:gtest_main"]

# An Abseil header is in the target of its own name, unless a pattern matches it.
ABSEIL_TARGETS = {
    r"base/(attributes|const_init|macros|optimization|port|thread_annotations)": "core_headers",
    r"base/(call_once|casts)": "base",
    r"base/(options|policy_checks)": "config",
    r"container/btree_.*": "btree",
    r"flags/declare": "flag",
    r"random/.*_distribution": "distributions",
    r"strings/(?!cord$|str_format$).*": "strings",
    r"synchronization/.*": "synchronization",
    r"time/.*": "time",
}


class Target(NamedTuple):
    label: str
    files: set[str]
    headers: set[str]
    deps: set[str]


def labels(rule: ElementTree.Element, *attributes: str) -> set[str]:
    return {
        label.attrib["value"]
        for values in rule.findall("list")
        if values.get("name") in attributes
        for label in values.iter("label")
    }


def paths(rule: ElementTree.Element, *attributes: str) -> set[str]:
    return {label.replace(":", "/").lstrip("/") for label in labels(rule, *attributes)}


def read_targets(query_path: str) -> list[Target]:
    return [
        Target(
            label=rule.attrib["name"],
            files=paths(rule, "srcs", "hdrs", "textual_hdrs"),
            headers=paths(rule, "hdrs", "textual_hdrs"),
            deps=labels(rule, "deps", "implementation_deps"),
        )
        for rule in ElementTree.parse(query_path).iter("rule")
    ]


def abseil_label(header: str) -> str:
    stem = header.removeprefix("absl/").removesuffix(".h")
    package, _, name = stem.partition("/")
    for pattern, target in ABSEIL_TARGETS.items():
        if re.fullmatch(pattern, stem):
            name = target
    return f"@com_google_absl//absl/{package}:{name}"


def providers(header: str, targets: list[Target]) -> list[str] | None:
    """Returns the labels that offer a header, or None if it is the system's."""
    if header.startswith("absl/"):
        return [abseil_label(header)]
    if header.startswith(("gtest/", "gmock/")):
        return GOOGLETEST
    if header.startswith("weft/") or os.path.isfile(header):
        return [t.label for t in targets if header.removeprefix("weft/") in t.headers]
    return None


def include_problems(
    path: str, bracket: str, header: str, owners: list[Target], targets: list[Target]
) -> Iterator[str]:
    if header.startswith(VENDOR_HEADERS) and not path.startswith(VENDOR_USERS):
        yield f"{header} may be included only under {', '.join(VENDOR_USERS)}"
    if header == "cuda.h" and not path.startswith(CUDA_USERS):
        yield f"cuda.h may be included only under {', '.join(CUDA_USERS)}"
    offered_by = providers(header, targets)
    if offered_by is None:
        return
    if bracket == "<":
        yield f"include {header} in quotes, or the system's copy is taken"
    for owner in owners:
        if header.removeprefix("weft/") in owner.files or owner.deps.intersection(offered_by):
            continue
        if offered_by:
            yield f"{header} needs {offered_by[0]} in the deps of {owner.label}"
        else:
            yield f"{header} is in no target's hdrs"


def in_other_workspace(path: str) -> bool:
    while path := os.path.dirname(path):
        if any(os.path.exists(f"{path}/{name}") for name in ("WORKSPACE", "MODULE.bazel")):
            return True
    return False


def reexports(target: Target, path: str, targets: list[Target]) -> bool:
    by_label = {other.label: other for other in targets}
    reached: set[str] = set()
    frontier = target.deps
    while frontier := (frontier & by_label.keys()) - reached:
        if any(path in by_label[label].headers for label in frontier):
            return True
        reached |= frontier
        frontier = {dep for label in frontier for dep in by_label[label].deps}
    return False


def file_problems(path: str, targets: list[Target]) -> Iterator[str]:
    owners = [target for target in targets if path in target.files and not reexports(target, path, targets)]
    if not owners and not in_other_workspace(path):
        yield f"{path}: belongs to no target"
    with open(path, encoding="utf-8") as lines:
        for number, line in enumerate(lines, 1):
            if include := INCLUDE.match(line):
                for problem in include_problems(path, include[1], include[2], owners, targets):
                    yield f"{path}:{number}: {problem}"


def main(query_path: str, *files: str) -> int:
    targets = read_targets(query_path)
    problems = [problem for path in files for problem in file_problems(path, targets)]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
