#!/usr/bin/env bash
# ./dev consumers: uses Weft from other workspaces, CMake and pip; see --help.
set -euo pipefail
source "$(dirname "$0")/python_package.sh"

abseil=20260526.0
ucx=1.22 # Its package brings an rdma-core.

need_bazel
need_guest_packages
need_packages clang-19 git make
need_conda_package libabseil "$abseil"
need_conda_package ucx "$ucx"
build_python_package
export WEFT_PYTHON=$python WEFT_PYTHON_WORK=$python_work WEFT_CUDA_INCLUDE=$cuda_include

# The same path each time, so that Bazel finds its earlier output.
work=$cache/consumers/$(cksum <<<"$root" | cut -d' ' -f1)
mkdir -p "$work"
# These servers are too short-lived to repay Java's optimising compiler.
bazel+=(--host_jvm_args=-XX:TieredStopAtLevel=1 --max_idle_secs=60)

exec flock --close "$work/lock" python3 -B "$root/testing/consumers/consumers_test.py" \
  "${bazel[@]/#/--bazel=}" "--work=$work" \
  "--disk-cache=$(realpath -m "${WEFT_DISK_CACHE:-$cache/consumers/disk-cache}")" \
  "--abseil=$cache/libabseil-$abseil" "--ucx=$cache/ucx-$ucx" "$@"
