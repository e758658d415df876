"""The repository that holds the guest's kernel and initial file system."""

_FILES = ["accelerator", "base.cpio", "vmlinux"]

_BUILD = """\
filegroup(
    name = "image",
    srcs = glob(["image/*"]),
    visibility = ["//visibility:public"],
)
"""

def _guest_image_repository_impl(ctx):
    ctx.file("BUILD.bazel", _BUILD, executable = False)
    if ctx.os.environ.get("WEFT_RDMA_ADDRESS"):
        ctx.file("image/error", "WEFT_RDMA_ADDRESS was set when it was to be made.\n", executable = False)
        return

    # Reading a file makes Bazel fetch again when that file changes.
    ctx.read(Label(":build_image.sh"))
    ctx.report_progress("Preparing the Soft-RoCE guest")
    result = ctx.execute([ctx.path(Label(":prepare.sh"))], timeout = 1200)
    if result.return_code != 0:
        # A host that cannot run the guest must still build everything, so the
        # failure is left for the tests to report.
        ctx.file("image/error", result.stderr + "Once that is mended, run `bazel shutdown`.\n", executable = False)
        return
    for name in _FILES:
        ctx.symlink(result.stdout.strip() + "/" + name, "image/" + name)

guest_image_repository = repository_rule(
    doc = "Links to the image in the user's cache, which tests can read but not make.",
    implementation = _guest_image_repository_impl,
    environ = ["WEFT_RDMA_ADDRESS", "XDG_CACHE_HOME"],
    # Each new Bazel server checks again that the image is there and if KVM works.
    local = True,
)
