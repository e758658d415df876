"""Usage: compile_commands.py BAZEL_AQUERY_JSON OUTPUT_BASE [PYTHON_INCLUDE_DIRECTORIES]

Writes compile_commands.json, for clang-tidy and editors, in the current
directory, which is the workspace's root. Its commands need no earlier build, and
avoid the links in Bazel's execution root, which change with every build.
"""

import json
import os
import re
import sys

GCC_ONLY = ("-fno-canonical-system-headers", "-Wunused-but-set-parameter", "-Wno-free-nonheap-object")
# The outputs, and GCC's precompiled header.
DROPPED_WITH_VALUE = ("-o", "-MF", "-include")


def make_include_root(output_base: str) -> str:
    """Returns a directory in which "weft/..." names the sources themselves."""
    directory = os.path.join(output_base, "weft_include")
    os.makedirs(directory, exist_ok=True)
    if not os.path.islink(f"{directory}/weft"):
        os.symlink(os.getcwd(), f"{directory}/weft")
    return directory


def standalone(arguments: list[str], output_base: str, include_root: str) -> list[str]:
    result = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument in DROPPED_WITH_VALUE:
            next(remaining)
        elif argument in GCC_ONLY or argument == "-MD":
            continue
        elif re.match(r"-Ibazel-out/[^/]+/bin/(?!external/).*_virtual_includes/", argument):
            continue
        else:
            argument = re.sub(r"^(-I)?(?=external/)", lambda m: f"{m[0]}{output_base}/", argument)
            result.append(argument)
    return result + [f"-I{include_root}"]


def main(actions_path: str, output_base: str, *python_headers: str) -> None:
    with open(actions_path, encoding="utf-8") as file:
        actions = json.load(file).get("actions", [])
    include_root = make_include_root(output_base)
    commands = {}
    for action in actions:
        arguments = action["arguments"]
        source = arguments[arguments.index("-c") + 1]
        if source.startswith("python/"):
            arguments += [f"-isystem{directory}" for directory in python_headers]
        commands[source] = {
            "directory": os.getcwd(),
            "file": source,
            "arguments": standalone(arguments, output_base, include_root),
        }
    # Another lint may be reading the old one.
    temporary = f"compile_commands.json.{os.getpid()}"
    with open(temporary, "w", encoding="utf-8") as file:
        json.dump(list(commands.values()), file, indent=1)
    os.replace(temporary, "compile_commands.json")


if __name__ == "__main__":
    main(*sys.argv[1:])
