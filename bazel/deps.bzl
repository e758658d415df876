"""Weft's dependencies, for a WORKSPACE file."""

load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load("//testing/guest:image.bzl", "guest_image_repository")
load(":abseil.bzl", "ABSEIL_TARGETS")
load(":pkg_config.bzl", "pkg_config_repository")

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
    maybe(
        pkg_config_repository,
        name = "weft_ucx",
        debian_package = "libucx-dev",
        header_dirs = ["ucm", "ucp", "ucs", "uct"],
        libdir_define = "WEFT_UCX_LIBRARY_DIR",
        targets = {"//:ucx": "ucx"},
    )
    maybe(
        pkg_config_repository,
        name = "weft_ibverbs",
        debian_package = "libibverbs-dev",
        header_dirs = ["infiniband"],
        targets = {"//:ibverbs": "libibverbs"},
    )
    maybe(
        pkg_config_repository,
        name = "weft_rdmacm",
        debian_package = "librdmacm-dev",
        header_dirs = ["infiniband", "rdma"],
        targets = {"//:rdmacm": "librdmacm"},
    )
    maybe(guest_image_repository, name = "weft_guest_image")
