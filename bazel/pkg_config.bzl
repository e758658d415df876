"""A repository of C++ libraries that are installed on the system."""

_BUILD_HEADER = """\
load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])
"""

_HEADERS = """
cc_library(
    name = "headers",
    hdrs = glob(["include/**"]),
    defines = {defines},
    includes = ["include"],
)
"""

_LIBRARY = """
cc_library(
    name = {name},
    linkopts = {linkopts},
    deps = ["//:headers"],
)
"""

# No platform has this constraint, so a pattern such as //... leaves out what needs
# the headers. Asking for such a target by name prints the constraint's.
_ABSENT = """
constraint_setting(name = "package")

constraint_value(
    name = "install_{package}",
    constraint_setting = ":package",
)

cc_library(
    name = "headers",
    target_compatible_with = [":install_{package}"],
)
"""

def _fail_missing(ctx, what):
    fail(("{what} was not found. Install it (Debian and Ubuntu: `apt install pkgconf {package}`), " +
          "or name the directory of its .pc files in PKG_CONFIG_PATH.").format(
        what = what,
        package = ctx.attr.debian_package,
    ))

def _pkg_config(ctx, module, *flags):
    if not ctx.which("pkg-config"):
        _fail_missing(ctx, "pkg-config")
    result = ctx.execute(["pkg-config", module] + list(flags))
    if result.return_code != 0:
        _fail_missing(ctx, "The pkg-config module '%s'" % module)
    return result.stdout.strip()

def _library_file(ctx, libdir, name):
    for extension in ("so", "a"):
        path = "%s/lib%s.%s" % (libdir, name, extension)
        if ctx.path(path).exists:
            return path
    return None

def _linkopts(ctx, module, libdir):
    # Libraries are named by path: a -L would also redirect every other library
    # that the prefix happens to hold, such as its libstdc++.
    linkopts = []
    for flag in _pkg_config(ctx, module, "--libs").split(" "):
        if flag.startswith("-l"):
            linkopts.append(_library_file(ctx, libdir, flag[2:]) or flag)
        elif flag and not flag.startswith("-L"):
            linkopts.append(flag)
    if not libdir.startswith(("/usr/lib", "/lib")):
        linkopts.append("-Wl,-rpath," + libdir)
    return linkopts

def _pkg_config_repository_impl(ctx):
    first_module = ctx.attr.targets.values()[0]
    if ctx.attr.optional:
        found = ctx.which("pkg-config") != None and ctx.execute(["pkg-config", first_module]).return_code == 0
        ctx.file("found.bzl", "FOUND = %s\n" % found, executable = False)
        if not found:
            ctx.file("BUILD.bazel", _BUILD_HEADER + _ABSENT.format(package = ctx.attr.debian_package), executable = False)
            return
    includedir = _pkg_config(ctx, first_module, "--variable=includedir")
    libdir = _pkg_config(ctx, first_module, "--variable=libdir")

    for directory in ctx.attr.header_dirs:
        ctx.symlink(includedir + "/" + directory, "include/" + directory)

    defines = []
    if ctx.attr.libdir_define:
        defines.append("%s='\"%s\"'" % (ctx.attr.libdir_define, libdir))

    packages = {"": _HEADERS.format(defines = repr(defines))}
    for target, module in ctx.attr.targets.items():
        package, name = target.removeprefix("//").split(":")
        packages[package] = packages.get(package, "") + _LIBRARY.format(
            name = repr(name),
            linkopts = repr(_linkopts(ctx, module, libdir)),
        )
    for package, rules in packages.items():
        ctx.file("./%s/BUILD.bazel" % package, _BUILD_HEADER + rules, executable = False)

pkg_config_repository = repository_rule(
    doc = """Presents pkg-config modules of one installation as cc_library targets.

    `//:headers` holds the headers alone. Bazel fetches a repository only for the
    targets that need it, so a missing package breaks no others.
    """,
    implementation = _pkg_config_repository_impl,
    attrs = {
        "debian_package": attr.string(
            doc = "What to tell the user to install when a module is missing.",
            mandatory = True,
        ),
        "header_dirs": attr.string_list(
            doc = "The library's own directories under includedir. No others are exposed.",
            mandatory = True,
        ),
        "libdir_define": attr.string(
            doc = "A macro to define as the library directory, a string literal.",
        ),
        "optional": attr.bool(
            doc = "Whether it may be missing. `FOUND` in `//:found.bzl` then says whether it is there.",
        ),
        "targets": attr.string_dict(
            doc = "Maps each label to create, as `//package:name`, to its pkg-config module.",
            mandatory = True,
        ),
    },
    configure = True,
    environ = ["PKG_CONFIG_LIBDIR", "PKG_CONFIG_PATH"],
)
