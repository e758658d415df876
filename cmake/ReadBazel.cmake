# Reads the sources from the BUILD files, so that there is one list of them.
# It relies on buildifier's layout, which `./dev lint` enforces.

# Sets `rule` to the text of a target, less its comments, its visibility, and
# the branches of a select() that are not the default.
function(_weft_read_rule package name rule)
  cmake_path(APPEND PROJECT_SOURCE_DIR "${package}" BUILD.bazel OUTPUT_VARIABLE path)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
  file(READ "${path}" text)
  string(REGEX MATCH "\nweft_cc_[a-z]+\\(\n    name = \"${name}\",\n(    [^\n]*\n)*" text "${text}")
  string(REGEX REPLACE "#[^\n]*" "" text "${text}")
  string(REGEX REPLACE "visibility = [^=]*" "" text "${text}")
  string(REGEX REPLACE "\"//conditions:default\"|\":[a-z_]+\": [^\n]*" "" text "${text}")
  set(${rule} "${text}" PARENT_SCOPE)
endfunction()

# weft_sources(VARIABLE LABEL [WITHOUT SOURCES...])
#
# The .cc files of a Bazel target, such as //tcp, and of all that it depends on
# in this repository.
function(weft_sources variable label)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" WITHOUT)
  set(seen "")
  set(sources "")
  set(pending "${label}")
  while(pending)
    list(POP_FRONT pending label)
    string(REGEX REPLACE "^(//([^:]*/)?)([^:/]+)$" "\\1\\3:\\3" label "${label}")
    # //bazel names the vendors' libraries, and CMake chooses the backends itself.
    if(label IN_LIST seen OR label MATCHES "^//bazel:|^//:weft$|:if_available$")
      continue()
    endif()
    list(APPEND seen "${label}")
    string(REGEX MATCH "^//([^:]*):(.*)$" _ "${label}")
    set(package "${CMAKE_MATCH_1}")
    _weft_read_rule("${package}" "${CMAKE_MATCH_2}" rule)
    string(MAKE_C_IDENTIFIER "${package}" group)
    if(NOT rule)
      message(FATAL_ERROR "Cannot read the Bazel target ${label}")
    endif()

    string(REGEX MATCHALL "[a-z_0-9]+\\.cc" files "${rule}")
    list(TRANSFORM files PREPEND "${PROJECT_SOURCE_DIR}/${package}/")
    list(APPEND sources ${files})
    # For weft_compile.
    set_source_files_properties(${files} PROPERTIES UNITY_GROUP "${group}")

    string(REGEX MATCHALL "\"(:|//)[a-z_0-9/:]+\"" deps "${rule}")
    list(TRANSFORM deps REPLACE "\"" "")
    list(TRANSFORM deps REPLACE "^:" "//${package}:")
    list(APPEND pending ${deps})
  endwhile()
  list(REMOVE_DUPLICATES sources)
  list(REMOVE_ITEM sources "" ${arg_WITHOUT})
  list(SORT sources)
  set(${variable} "${sources}" PARENT_SCOPE)
endfunction()

# weft_headers(VARIABLE HEADERS...)
#
# Those headers, given from the root, and all of Weft's that they include.
function(weft_headers variable)
  set(headers "")
  set(pending ${ARGN})
  while(pending)
    list(POP_FRONT pending header)
    if(NOT header IN_LIST headers)
      list(APPEND headers "${header}")
      file(STRINGS "${PROJECT_SOURCE_DIR}/${header}" includes REGEX "^#include \"weft/")
      list(TRANSFORM includes REPLACE "^#include \"weft/([^\"]+)\".*" "\\1")
      list(APPEND pending ${includes})
    endif()
  endwhile()
  set(${variable} "${headers}" PARENT_SCOPE)
endfunction()
