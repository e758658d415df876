"""A command-line flag that is one of a few words. Skylib's would be a dependency."""

def _choice_flag_impl(ctx):
    if ctx.build_setting_value not in ctx.attr.choices:
        fail("--%s must be one of: %s" % (ctx.label, ", ".join(ctx.attr.choices)))
    return []

choice_flag = rule(
    implementation = _choice_flag_impl,
    attrs = {"choices": attr.string_list(mandatory = True)},
    build_setting = config.string(flag = True),
)
