#!/usr/bin/env bash
# ./dev bench: builds the peer programs and runs the benchmark; see --help.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

previous=
for flag; do
  [[ $previous != --ucx && $previous != --libfabric ]] || flag=$previous=$flag
  case $flag in
    --ucx=*) use_ucx "${flag#*=}" ;;
    --libfabric=*) use_libfabric "${flag#*=}" ;;
    --instructions) need_packages valgrind ;;
  esac
  previous=$flag
done

peers=$(build_program tools/bench/peers)
exec python3 -B "$root/tools/bench/bench.py" "--programs=${peers%/*}" "$@"
