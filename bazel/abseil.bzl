"""Abseil's public Bazel targets, and the pkg-config module behind each."""

# Only what every release since 20220623 has.
_PACKAGES = {
    "algorithm": ["algorithm", "container"],
    "base": ["base", "config", "core_headers", "dynamic_annotations", "log_severity"],
    "cleanup": ["cleanup"],
    "container": [
        "btree",
        "fixed_array",
        "flat_hash_map",
        "flat_hash_set",
        "inlined_vector",
        "node_hash_map",
        "node_hash_set",
    ],
    "debugging": ["failure_signal_handler", "leak_check", "stacktrace", "symbolize"],
    "flags": ["commandlineflag", "config", "flag", "marshalling", "parse", "reflection", "usage"],
    "functional": ["any_invocable", "bind_front", "function_ref"],
    "hash": ["hash"],
    "memory": ["memory"],
    "meta": ["type_traits"],
    "numeric": ["bits", "int128"],
    "random": ["bit_gen_ref", "distributions", "random", "seed_sequences"],
    "status": ["status", "statusor"],
    "strings": ["cord", "str_format", "strings"],
    "synchronization": ["synchronization"],
    "time": ["time"],
    "types": ["compare", "optional", "span", "variant"],
    "utility": ["utility"],
}

def _module(package, name):
    if name == "flag":
        return "absl_flags"
    if package in ("flags", "random") or name == "container":
        return "absl_%s_%s" % (package, name)
    return "absl_" + name

ABSEIL_TARGETS = {
    "//absl/%s:%s" % (package, name): _module(package, name)
    for package, names in _PACKAGES.items()
    for name in names
}
