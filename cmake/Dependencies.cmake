# Finds Abseil, and decides which of the optional parts are built.

find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)

if(NOT TARGET absl::status)
  find_package(absl CONFIG QUIET)
  if(NOT absl_FOUND)
    message(FATAL_ERROR "Weft needs Abseil, as shared libraries. Install it (Debian and Ubuntu: libabsl-dev; "
      "conda: libabseil), or name its prefix in CMAKE_PREFIX_PATH.")
  endif()
endif()
set(weft_abseil
  any_invocable cleanup fixed_array flat_hash_map function_ref inlined_vector log_severity
  span status statusor str_format strings synchronization time)
list(TRANSFORM weft_abseil PREPEND absl:: OUTPUT_VARIABLE weft_abseil_targets)

if(PkgConfig_FOUND)
  pkg_check_modules(WEFT_UCX_PC QUIET ucx>=1.13)
  pkg_check_modules(WEFT_VERBS_PC QUIET IMPORTED_TARGET libibverbs>=1.13 librdmacm)
  pkg_check_modules(WEFT_LIBFABRIC_PC QUIET libfabric>=1.17)
endif()
find_path(WEFT_CUDA_INCLUDE cuda.h
  HINTS ENV WEFT_CUDA_INCLUDE
  PATHS "$ENV{CUDA_HOME}/include" /usr/local/cuda/include
  DOC "The directory of cuda.h")
set(cuda_found OFF)
if(EXISTS "${WEFT_CUDA_INCLUDE}/cuda.h")
  file(STRINGS "${WEFT_CUDA_INCLUDE}/cuda.h" cuda_version REGEX "^#define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
  if(cuda_version GREATER_EQUAL 12010)
    set(cuda_found ON)
  endif()
endif()

# Declares the option WEFT_<NAME>, and sets weft_with_<name>.
function(weft_optional name found needs)
  string(TOUPPER WEFT_${name} option)
  set(${option} AUTO CACHE STRING "ON, OFF, or AUTO to build it where there is ${needs}")
  string(STRIP "${${option}}" choice)
  string(TOUPPER "${choice}" choice)
  if(choice STREQUAL AUTO)
    set(choice "${found}")
  elseif(NOT choice MATCHES "^(ON|OFF|YES|NO|TRUE|FALSE|1|0)$")
    message(FATAL_ERROR "${option} is \"${${option}}\": say ON, OFF or AUTO.")
  elseif(choice AND NOT found)
    message(FATAL_ERROR "${option} is ON, and needs ${needs}.")
  endif()
  set(weft_with_${name} "${choice}" PARENT_SCOPE)
endfunction()

weft_optional(ucx "${WEFT_UCX_PC_FOUND}" "pkg-config and UCX 1.13 or later (libucx-dev)")
weft_optional(verbs "${WEFT_VERBS_PC_FOUND}" "pkg-config and rdma-core 35 or later (libibverbs-dev, librdmacm-dev)")
weft_optional(libfabric "${WEFT_LIBFABRIC_PC_FOUND}" "pkg-config and libfabric 1.17 or later (libfabric-dev)")
weft_optional(cuda "${cuda_found}" "cuda.h, of 12.1 or later (name its directory in WEFT_CUDA_INCLUDE)")
