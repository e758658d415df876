"""Joins sources, so that clang-tidy reads their common headers once."""

import pathlib
import re
from collections.abc import Iterable

MOST = 12
ANONYMOUS = re.compile(r"(?ms)^namespace \{\n(.*?)^\}  // namespace\n")
# As clang-format lays it out, a declaration starts in the first column.
DECLARED = re.compile(r"(?m)^(?:(?:class|struct|enum class|enum) (\w+)|[\w\[][^(=\n]*?\b(\w+)(?:\(| =|\[|;| \{))")
ANYWHERE = re.compile(r"(?m)^(?:#define |using (?:[\w:]*::)?|int (?=main\()|ABSL_FLAG\([^,]+, )(?!namespace)(\w+)")


def private_names(text: str) -> set[str]:
    declared = {name for block in ANONYMOUS.findall(text) for names in DECLARED.findall(block) for name in names}
    return {name for name in declared if name and "TEST" not in name} | set(ANYWHERE.findall(text))


def divide(sources: Iterable[str]) -> list[list[str]]:
    """Returns batches in which no source mentions a name that another keeps to itself."""
    batches: list[tuple[list[str], set[str], set[str]]] = []
    for source in sources:
        text = pathlib.Path(source).read_text(encoding="utf-8")
        names, words = private_names(text), set(re.findall(r"(?<![\w.>])\w+", re.sub(r"//.*", "", text)))
        for members, all_names, all_words in batches:
            if len(members) < MOST and not names & all_words and not words & all_names:
                members.append(source)
                all_names |= names
                all_words |= words
                break
        else:
            batches.append(([source], names, words))
    return [members for members, _, _ in batches]


def join(sources: list[str]) -> str:
    """Returns one source, in which an include is repeated only if it is in one of them."""
    seen: set[str] = set()
    joined = []
    for source in sources:
        lines = pathlib.Path(source).read_text(encoding="utf-8").splitlines(keepends=True)
        joined += [line for line in lines if line not in seen]
        seen |= {line for line in lines if line.startswith("#include")}
    return "".join(joined)
