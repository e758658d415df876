"""The C++ rules that Weft's own BUILD files use."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

# For the code that posts transfers, where GCC's packing of pairs of words into
# vector registers adds instructions, as does giving up a register.
SCALAR_COPTS = ["-fno-tree-slp-vectorize", "-fomit-frame-pointer"]

# For test code, which takes far longer to optimise than to run. Upstream glibc
# warns of fortification without optimisation.
UNOPTIMISED_COPTS = ["-O0", "-U_FORTIFY_SOURCE"]

# Tags for a test that spends most of its time waiting.
MOSTLY_WAITS = ["resources:cpu:0.5"]

def _when_precompiling(values):
    return select({Label("//bazel:precompiling"): values, "//conditions:default": []})

def _precompiled(copts = [], deps = [], **kwargs):
    """Adds the precompiled header to a rule's attributes, where one suits its flags."""
    if copts and copts != UNOPTIMISED_COPTS:
        return dict(kwargs, copts = copts, deps = deps)
    variant = "tests" if copts else "product"
    return dict(
        kwargs,
        copts = copts + _when_precompiling(["-include", "bazel/precompiled/%s.h" % variant]),
        deps = deps + _when_precompiling([Label("//bazel/precompiled:" + variant)]),
    )

def weft_cc_library(name, **kwargs):
    """A static cc_library whose `hdrs` are included as "weft/<package>/<file>".

    The prefix keeps them apart from a consumer's own transport/ or testing/.

    Args:
      name: The target's name.
      **kwargs: Passed to cc_library.
    """
    cc_library(
        name = name,
        include_prefix = "weft",
        strip_include_prefix = "/",
        linkstatic = True,
        **_precompiled(**kwargs)
    )

def weft_cc_binary(name, **kwargs):
    """A cc_binary that still runs when copied out of the output tree."""
    cc_binary(name = name, linkstatic = True, **_precompiled(**kwargs))

def weft_cc_test(name, size = "small", **kwargs):
    """A cc_test that is linked as the binaries are. List gtest_main in `deps`."""
    cc_test(name = name, linkstatic = True, size = size, **_precompiled(copts = UNOPTIMISED_COPTS, **kwargs))
