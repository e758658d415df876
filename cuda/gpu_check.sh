#!/usr/bin/env bash
# The `run` of the bundle that `./dev gpu-check` makes. It fails without a GPU.
#
#   run                  the tests, and then the benchmark
#   run PROGRAM [ARGS]   one of those in bin/
set -euo pipefail
here=$(dirname "$(realpath "$0")")
export WEFT_TEST_REQUIRE_GPU=1

start() {
  local program=$here/bin/$1 path=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} trace
  trace=$(LD_LIBRARY_PATH=$path LD_TRACE_LOADED_OBJECTS=1 "$program" 2>&1 || true)
  if [[ $trace == *"not found"* || ${WEFT_BUNDLED_LIBC:-} ]]; then
    "$here/libc/ld.so" --library-path "$here/libc:$path" "$program" "${@:2}"
  else
    LD_LIBRARY_PATH=$path "$program" "${@:2}"
  fi
}

if (($#)); then
  start "$@"
else
  start copier_bench --describe
  status=0
  start cuda_test --gtest_brief=1 || status=1
  start copier_bench || status=1
  exit "$status"
fi
