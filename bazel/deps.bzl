"""Weft's dependencies, for a WORKSPACE file."""

load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load(":abseil.bzl", "ABSEIL_TARGETS")
load(":pkg_config.bzl", "pkg_config_repository")
load(":system.bzl", "system_repositories")

def weft_deps():
    """Takes from the system each dependency that the workspace has not defined."""
    maybe(
        pkg_config_repository,
        name = "com_google_absl",
        debian_package = "libabsl-dev",
        header_dirs = ["absl"],
        targets = ABSEIL_TARGETS,
    )
    maybe(
        pkg_config_repository,
        name = "com_google_googletest",
        debian_package = "libgmock-dev",
        header_dirs = ["gmock", "gtest"],
        targets = {"//:gtest": "gmock", "//:gtest_main": "gmock_main"},
    )
    system_repositories()
