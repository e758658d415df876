workspace(name = "weft")

load("//bazel:deps.bzl", "weft_deps")

weft_deps()
