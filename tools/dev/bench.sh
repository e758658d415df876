#!/usr/bin/env bash
# ./dev bench: builds the peer programs and runs the benchmark; see --help.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

previous=
for flag; do
  [[ $previous != --ucx ]] || flag=--ucx=$flag
  case $flag in
    --ucx=*) use_ucx "${flag#*=}" ;;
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
