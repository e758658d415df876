"""The order of the core's packages. docs/architecture.md says what each holds."""

# Each may use only those before it.
_LAYERS = [
    "base",
    "host",
    "wire",
    "async",
    "loop",
    "session",
    "rma",
    "gpu",
    "connection",
    "group",
]

# All that a backend may use, beside //transport:backend.
_FOR_BACKENDS = ["base", "host"]

_BACKENDS = [
    "//cuda:__pkg__",
    "//libfabric:__pkg__",
    "//testing/memory:__pkg__",
    "//tcp:__pkg__",
    "//ucx:__pkg__",
    "//verbs:__pkg__",
]

def visible_from(layer):
    """Returns a visibility of `layer` and the packages of the core that follow it."""
    return ["//transport/internal/%s:__pkg__" % name for name in _LAYERS[_LAYERS.index(layer):]]

def layer_visibility(layer, also = []):
    """Returns the visibility of the targets of the package `layer`.

    Args:
      layer: The package's name.
      also: Other packages that may use it.
    """
    backends = _BACKENDS if layer in _FOR_BACKENDS else []
    return visible_from(layer) + ["//transport:__pkg__"] + backends + also
