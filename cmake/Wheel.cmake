# The Python package, which pip builds through pyproject.toml. It carries the
# library, the command and Abseil in weft/lib.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

weft_sources(sources //python:core WITHOUT ${core})
nanobind_add_module(_core NOMINSIZE NB_DOMAIN weft NB_SUPPRESS_WARNINGS ${sources})
weft_compile(_core)
target_link_libraries(_core PRIVATE weft)
target_compile_definitions(_core PRIVATE WEFT_VERSION="${PROJECT_VERSION}")

set_target_properties(weft ${weft_modules} weft_command PROPERTIES INSTALL_RPATH "$ORIGIN")
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
# Unlike a RUNPATH, an RPATH also serves the libraries that Abseil's own load.
foreach(target _core weft_command)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

install(TARGETS _core DESTINATION weft)
install(FILES cmake/LICENSE.abseil DESTINATION weft/lib)
install(TARGETS weft ${weft_modules} weft_command
  RUNTIME_DEPENDENCIES PRE_INCLUDE_REGEXES "^libabs" PRE_EXCLUDE_REGEXES "."
  LIBRARY DESTINATION weft/lib NAMELINK_SKIP
  RUNTIME DESTINATION weft/lib)
