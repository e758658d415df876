#!/usr/bin/env bash
# ./dev bench: builds the peer programs and runs the benchmark; see --help.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

previous=
for flag; do
  [[ $previous != --ucx ]] || flag=--ucx=$flag
  case $flag in
    --ucx=*)
      version=${flag#*=}
      [[ $version =~ ^[0-9]+\.[0-9]+(\.[0-9]+)?$ ]] || die "--ucx takes a version, such as 1.22"
      need_conda_package ucx "$version"
      export WEFT_UCX_LIBRARY=$cache/ucx-$version/lib/libucp.so.0
      ;;
    --instructions) need_packages valgrind ;;
  esac
  previous=$flag
done

need_bazel
programs=$(
  cd "$root"
  "${bazel[@]}" build --show_result=0 --ui_event_filters=-info //tools/bench:peers >&2 &&
    "${bazel[@]}" info bazel-bin
)/tools/bench
exec python3 -B "$root/tools/bench/bench.py" "--programs=$programs" "$@"
