"""Weft's dependencies that no registry has, for MODULE.bazel."""

load(":system.bzl", "system_repositories")

def _system_impl(_ctx):
    system_repositories()

system = module_extension(
    doc = "Takes UCX, rdma-core, libfabric, CUDA's header and the Soft-RoCE guest from the system.",
    implementation = _system_impl,
)
