"""Runs a test where there is an RDMA device.

    cc_test(name = "queue_test", tags = ["manual"], ...)
    weft_guest_test(name = "queue_guest_test", test = ":queue_test")
"""

_LAUNCHER = """\
#!/usr/bin/env bash
exec {with_rdma} {image} {test} "$@"
"""

def _quoted(path):
    return "'./%s'" % path.replace("'", "'\\''")

def _guest_test_impl(ctx):
    launcher = ctx.actions.declare_file(ctx.label.name + ".guest_launcher")
    ctx.actions.write(
        launcher,
        _LAUNCHER.format(
            image = _quoted(ctx.files._image[0].short_path.rpartition("/")[0]),
            test = _quoted(ctx.executable.test.short_path),
            with_rdma = _quoted(ctx.file._with_rdma.short_path),
        ),
        is_executable = True,
    )

    runfiles = ctx.runfiles([ctx.executable.test] + ctx.files._image + ctx.files._runner + ctx.files.data)
    runfiles = runfiles.merge_all([t[DefaultInfo].default_runfiles for t in [ctx.attr.test] + ctx.attr.data])

    environment = {}
    inherited = ["WEFT_GUEST_ACCELERATOR", "WEFT_RDMA_ADDRESS", "WEFT_RDMA_INTERFACES"]
    if RunEnvironmentInfo in ctx.attr.test:
        environment.update(ctx.attr.test[RunEnvironmentInfo].environment)
        inherited += ctx.attr.test[RunEnvironmentInfo].inherited_environment
    for name, value in ctx.attr.env.items():
        environment[name] = ctx.expand_location(value, ctx.attr.data)

    return [
        DefaultInfo(executable = launcher, runfiles = runfiles),
        RunEnvironmentInfo(environment, inherited),
    ]

_guest_test = rule(
    implementation = _guest_test_impl,
    attrs = {
        "data": attr.label_list(allow_files = True),
        "env": attr.string_dict(),
        "test": attr.label(allow_files = True, cfg = "target", executable = True, mandatory = True),
        "_image": attr.label(default = "@weft_guest_image//:image"),
        "_runner": attr.label(default = ":runner"),
        "_with_rdma": attr.label(allow_single_file = True, default = ":with_rdma.sh"),
    },
    test = True,
)

def weft_guest_test(name, test, args = [], env = {}, **kwargs):
    """Runs `test` in a Soft-RoCE guest, which boots once for the target.

    The test finds the device in WEFT_RDMA_ADDRESS and WEFT_RDMA_INTERFACE. If
    WEFT_RDMA_ADDRESS is set where Bazel is called, the test runs on the host, with
    the device that has that IP address.

    With "WEFT_GUEST_RAILS": "2" in `env` (up to 4), the guest has that many devices.
    WEFT_RDMA_INTERFACES lists their interfaces, with commas; on the host it is
    passed on from where Bazel is called.

    Args:
      name: The target's name.
      test: A cc_test or any other executable. Its runfiles and `env` apply, but
        not its `args`. Tag it "manual" if it must not also run by itself.
      args: The test's arguments.
      env: More environment variables. $(rootpath) expands for labels in `data`.
      **kwargs: `data`, and the attributes that all tests have. The tag "guest" is
        added, for --test_tag_filters.
    """

    # The guest has two processors, and Soft-RoCE times out when they are starved.
    tags = kwargs.pop("tags", []) + ["cpu:2", "guest"]
    _guest_test(name = name, test = test, args = args, env = env, tags = tags, **kwargs)
