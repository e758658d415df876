"""The repositories that come from the system under WORKSPACE and bzlmod alike."""

load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load("//testing/guest:image.bzl", "guest_image_repository")
load(":cuda_header.bzl", "cuda_header_repository")
load(":pkg_config.bzl", "pkg_config_repository")

# buildifier: disable=unnamed-macro
def system_repositories():
    """Defines UCX, rdma-core, libfabric, CUDA's header and the guest's image. Each is fetched only if used."""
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
    maybe(
        pkg_config_repository,
        name = "weft_libfabric",
        debian_package = "libfabric-dev",
        header_dirs = ["rdma"],
        optional = True,
        targets = {"//:libfabric": "libfabric"},
    )
    maybe(cuda_header_repository, name = "weft_cuda")
    maybe(guest_image_repository, name = "weft_guest_image")
