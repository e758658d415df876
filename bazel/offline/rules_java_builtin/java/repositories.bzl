"""Weft has no Java, so there is nothing to fetch or register."""

def rules_java_dependencies():
    pass

def rules_java_toolchains():
    pass
