"""Declares a file of conformance tests."""

load("//bazel:rules.bzl", "UNOPTIMISED_COPTS", "weft_cc_library")

def conformance_tests(name, deps = []):
    """The tests in `name`.cc, as a library for any configuration to link.

    Args:
      name: The target's name.
      deps: What the file needs beside the harness and the public API.
    """
    weft_cc_library(
        name = name,
        testonly = True,
        srcs = [name + ".cc"],
        copts = UNOPTIMISED_COPTS,
        deps = deps + [
            "//testing:harness",
            "//transport",
        ],
        alwayslink = True,
    )
