"""Loaded by Bazel's built-in WORKSPACE suffix."""

JDK_BUILD_TEMPLATE = ""
