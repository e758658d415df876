"""The C++ rules that Weft's own BUILD files use."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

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
        **kwargs
    )

def weft_cc_binary(name, **kwargs):
    """A cc_binary that still runs when copied out of the output tree."""
    cc_binary(name = name, linkstatic = True, **kwargs)

def weft_cc_test(name, size = "small", **kwargs):
    """A cc_test that is linked as the binaries are. List gtest_main in `deps`."""
    cc_test(name = name, linkstatic = True, size = size, **kwargs)
