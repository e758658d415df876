"""Usage: tidy.py CLANG_TIDY CLANG CACHE_DIRECTORY FILES

Runs clang-tidy on FILES, one process to a core, by ./compile_commands.json. A
header is checked through a source that includes it. A source that has passed is
not checked again until it, a header, its flags or the linter changes.
"""

import concurrent.futures
import functools
import hashlib
import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import TypedDict

# Compiler warnings are GCC's business; Clang's would be a second dialect to obey.
FLAGS = ["--quiet", "-p", ".", "--extra-arg=-w"]
SECONDS_PER_FILE = 600


class Command(TypedDict):
    """An entry of compile_commands.json."""

    directory: str
    file: str
    arguments: list[str]


@functools.cache
def digest(path: str) -> str:
    return hashlib.sha256(pathlib.Path(path).read_bytes()).hexdigest()


def inputs(command: Command) -> list[str]:
    """Returns every file that a compilation reads, or none if one is missing."""
    result = subprocess.run(command["arguments"] + ["-M"], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        return []
    words = result.stdout.replace("\\\n", " ").replace("\\ ", "\0").split()[1:]
    return [word.replace("\0", " ") for word in words]


def fingerprint(linter: str, command: Command, files: list[str]) -> str:
    configurations = [
        str(directory / ".clang-tidy")
        for directory in pathlib.Path(command["file"]).parents
        if (directory / ".clang-tidy").exists()
    ]
    contents = [digest(path) for path in [linter, *configurations, *files]]
    return hashlib.sha256(json.dumps([FLAGS, command, contents]).encode()).hexdigest()


def choose_sources(
    files: Sequence[str], commands: dict[str, Command], inputs_of: Callable[[str], list[str]]
) -> list[str]:
    chosen = {path for path in files if path in commands}
    for header in (path for path in files if path.endswith(".h")):
        stem = header.removesuffix(".h")
        likely_first = sorted(commands, key=lambda s: (not s.startswith(stem), s not in chosen, s))
        for source in likely_first:
            if any(path == header or path.endswith(f"/weft/{header}") for path in inputs_of(source)):
                chosen.add(source)
                break
    # The longest go first, so that none is left to run alone at the end.
    return sorted(chosen, key=os.path.getsize, reverse=True)


def precompile(clang: str, command: Command, output: str) -> None:
    flags = ["-w", "-fpch-instantiate-templates", "-o", output]
    subprocess.run([clang, *command["arguments"][1:], *flags], check=True, timeout=SECONDS_PER_FILE)


def check(linter: str, command: Command, files: list[str], cache: pathlib.Path, scratch: str) -> str:
    """Returns clang-tidy's complaints, which are empty if the source passes."""
    stamp = cache / fingerprint(linter, command, files)
    if files and stamp.exists():
        return ""
    headers = "tests" if "-O0" in command["arguments"] else "product"
    precompiled = ["--extra-arg=-include-pch", f"--extra-arg={scratch}/{headers}"]
    try:
        result = subprocess.run(
            [linter, *FLAGS, *precompiled, command["file"]],
            capture_output=True,
            text=True,
            timeout=SECONDS_PER_FILE,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"{command['file']}: clang-tidy was stopped after {SECONDS_PER_FILE} s\n"
    if result.returncode != 0:
        # Name a header as it is in the checkout, not through the include root.
        complaints = re.sub(r"(?m)^/.*/weft_include/weft/", "", result.stdout)
        return complaints or f"{command['file']}: clang-tidy failed\n{result.stderr}"
    stamp.touch()
    return ""


def main(clang_tidy: str, clang: str, cache_directory: str, *files: str) -> int:
    linter = shutil.which(clang_tidy) or sys.exit(f"{clang_tidy} is missing")
    cache = pathlib.Path(cache_directory)
    cache.mkdir(parents=True, exist_ok=True)
    with open("compile_commands.json", encoding="utf-8") as file:
        commands = {command["file"]: command for command in json.load(file)}
    inputs_of = functools.cache(lambda source: inputs(commands[source]))

    failed = False
    with (
        tempfile.TemporaryDirectory(prefix="weft-tidy.") as scratch,
        concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        common = {name: commands.pop(f"bazel/precompiled/{name}.cc") for name in ("product", "tests")}
        list(pool.map(lambda name: precompile(clang, common[name], f"{scratch}/{name}"), common))
        sources = choose_sources(files, commands, inputs_of)
        for complaints in pool.map(lambda s: check(linter, commands[s], inputs_of(s), cache, scratch), sources):
            print(complaints, end="", flush=True)
            failed |= bool(complaints)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
