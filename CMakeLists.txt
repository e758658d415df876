# Weft as a shared library, and the Python package on it. See docs/cmake.md.
# Bazel is the primary build: the sources are read from its BUILD files.

cmake_minimum_required(VERSION 3.22...3.31)

file(STRINGS MODULE.bazel version REGEX "^    version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(weft VERSION ${version} LANGUAGES CXX DESCRIPTION "Streams, messages and remote memory access")

include(GNUInstallDirs)
include(cmake/ReadBazel.cmake)
include(cmake/Dependencies.cmake)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The type of build" FORCE)
endif()
option(WEFT_UNITY_BUILD "Compile each package as one file, which is several times faster" ON)

# The sources include each other as "weft/...".
set(include_root "${PROJECT_BINARY_DIR}/include")
file(MAKE_DIRECTORY "${include_root}/weft")
foreach(name weft.h cuda libfabric python tcp tools transport ucx verbs)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${name}" "${include_root}/weft/${name}" SYMBOLIC)
endforeach()

# Gives a target the flags that Bazel's measurements are made with.
function(weft_compile target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${include_root}>")
  target_link_libraries(${target} PUBLIC ${weft_abseil_targets} Threads::Threads)
  target_compile_options(${target} PRIVATE
    $<$<CONFIG:Release>:-O2> -fno-tree-slp-vectorize -fno-semantic-interposition
    # In a unity build, GCC takes each source for a header.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_SCAN_FOR_MODULES OFF
    POSITION_INDEPENDENT_CODE ON
    UNITY_BUILD ${WEFT_UNITY_BUILD}
    UNITY_BUILD_MODE GROUP)
endfunction()

# Adds to the library what a Bazel target has beyond it so far.
function(weft_add_part name label)
  weft_sources(sources ${label} WITHOUT ${core})
  add_library(${name} OBJECT ${sources})
  weft_compile(${name})
  target_sources(weft PRIVATE $<TARGET_OBJECTS:${name}>)
  set(core ${core} ${sources} PARENT_SCOPE)
endfunction()

weft_sources(transport //transport)
weft_sources(tcp //tcp WITHOUT ${transport})
set(core ${transport} ${tcp})

add_library(weft SHARED ${core})
add_library(weft::weft ALIAS weft)
weft_compile(weft)
target_link_libraries(weft PRIVATE ${CMAKE_DL_LIBS})
# UCX keeps pointers into it, so it is never unloaded.
target_link_options(weft PRIVATE LINKER:-Bsymbolic-functions,-z,defs,-z,nodelete)
# Before 1.0, each minor version has its own ABI.
set_target_properties(weft PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set(weft_backends tcp)

if(weft_with_ucx)
  weft_add_part(weft_ucx //ucx)
  target_include_directories(weft_ucx SYSTEM PRIVATE ${WEFT_UCX_PC_INCLUDE_DIRS})
  target_compile_definitions(weft_ucx PRIVATE WEFT_UCX_LIBRARY_DIR="${WEFT_UCX_PC_LIBDIR}")
  list(APPEND weft_backends ucx)
endif()

# A module of its own, so that the library also loads on a host without rdma-core.
if(weft_with_verbs)
  weft_add_part(weft_verbs_loader //verbs:module_loader)
  weft_sources(sources //verbs WITHOUT ${core})
  add_library(weft_verbs MODULE ${sources})
  weft_compile(weft_verbs)
  target_link_libraries(weft_verbs PRIVATE weft PkgConfig::WEFT_VERBS_PC)
  target_link_options(weft_verbs PRIVATE LINKER:-Bsymbolic-functions,-z,defs)
  list(APPEND weft_modules weft_verbs)
  list(APPEND weft_backends verbs)
endif()

if(weft_with_libfabric)
  weft_add_part(weft_libfabric //libfabric)
  target_include_directories(weft_libfabric SYSTEM PRIVATE ${WEFT_LIBFABRIC_PC_INCLUDE_DIRS})
  list(APPEND weft_backends libfabric)
endif()

if(weft_with_cuda)
  weft_add_part(weft_cuda //cuda)
  target_include_directories(weft_cuda SYSTEM PRIVATE "${WEFT_CUDA_INCLUDE}")
  list(APPEND weft_backends cuda)
endif()
message(STATUS "Weft is built with: ${weft_backends}")

weft_sources(sources //tools:weft WITHOUT ${core})
add_executable(weft_command ${sources})
weft_compile(weft_command)
target_link_libraries(weft_command PRIVATE weft absl::flags absl::flags_reflection)
set_target_properties(weft_command PROPERTIES OUTPUT_NAME weft)

if(SKBUILD)
  include(cmake/Wheel.cmake)
else()
  include(cmake/Install.cmake)
endif()
