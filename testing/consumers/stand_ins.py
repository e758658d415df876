"""Repositories that take the place of the registry's, so that bzlmod runs offline."""

import runpy
import shutil
import subprocess
from pathlib import Path

# Bazel's own module names these, and a C++ build uses nothing in them.
UNUSED = "apple_support buildozer protobuf rules_java rules_license rules_proto rules_python zlib".split()
LOAD = 'load("@rules_cc//cc:defs.bzl", "cc_library")\n'
PLATFORMS = """
host = use_extension("//host:extension.bzl", "host_platform")
use_repo(host, "host_platform")
"""


def library(name: str, **attributes: object) -> str:
    attributes |= {"name": name, "visibility": ["//visibility:public"]}
    return f"cc_library({', '.join(f'{key} = {value!r}' for key, value in attributes.items())})\n"


def write_module(directory: Path, body: str = "") -> None:
    directory.mkdir(exist_ok=True)
    (directory / "MODULE.bazel").write_text(f'module(name = "{directory.name}")\n{body}')
    (directory / "WORKSPACE").touch()


def write_library_module(directory: Path, packages: dict[str, str]) -> None:
    write_module(directory, 'bazel_dep(name = "rules_cc")\n')
    for package, rules in packages.items():
        (directory / package).mkdir(parents=True, exist_ok=True)
        (directory / package / "BUILD.bazel").write_text(LOAD + rules)


def copy_headers(source: Path, directory: Path) -> list[Path]:
    """Returns the copies' paths within `directory`."""
    shutil.copytree(source, directory / source.name)
    return sorted(path.relative_to(directory) for path in (directory / source.name).rglob("*") if path.is_file())


def write_abseil(directory: Path, prefix: Path, weft: Path) -> None:
    """Lays a prebuilt Abseil out as its source is.

    With no -isystem, an <absl/...> or a missing dependency finds the system's copy
    here, just as it would in a monorepo.
    """
    targets = runpy.run_path(str(weft / "bazel/abseil.bzl"))["ABSEIL_TARGETS"]
    packages: dict[str, str] = {}
    for label in targets:
        package, name = label.removeprefix("//").split(":")
        packages[package] = packages.get(package, "") + library(name, deps=["//:abseil"])

    headers: dict[str, list[str]] = {}
    for path in copy_headers(prefix / "include/absl", directory):
        package = "/".join(path.parts[:2])
        headers.setdefault(package, []).append(str(path.relative_to(package)))
    for package, files in headers.items():
        packages[package] = packages.get(package, "") + library("headers", hdrs=files)

    # Its libraries need the newer libstdc++ beside them, which the linker does not see.
    linkopts = [f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined", "-Wl,--as-needed"]
    linkopts += sorted(str(path) for path in prefix.glob("lib/libabsl_*.so"))
    packages[""] = library("abseil", deps=[f"//{package}:headers" for package in headers], linkopts=linkopts)
    write_library_module(directory, packages)


def write_googletest(directory: Path) -> None:
    def linked(name: str, module: str) -> str:
        return library(name, linkopts=subprocess.check_output(["pkg-config", "--libs", module], text=True).split())

    write_library_module(directory, {"": linked("gtest", "gmock") + linked("gtest_main", "gmock_main")})


def write_all(directory: Path, weft: Path, abseil_prefix: Path) -> None:
    """Makes a directory for each module under `directory`."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    for name in UNUSED:
        write_module(directory / name)
    shutil.copytree(weft / "bazel/offline/rules_cc", directory / "rules_cc")
    write_module(directory / "rules_cc")
    write_module(directory / "platforms", PLATFORMS)
    write_abseil(directory / "abseil-cpp", abseil_prefix, weft)
    write_googletest(directory / "googletest")


def fill_platforms(directory: Path, install_base: Path) -> None:
    """Bazel ships this one, and only a running Bazel can say where."""
    shutil.copytree(
        install_base / "platforms", directory / "platforms", copy_function=shutil.copyfile, dirs_exist_ok=True
    )
