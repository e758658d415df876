#!/usr/bin/env bash
# ./dev weft: builds the `weft` command, and runs it.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

program=$(build_program tools/weft)
if wants_verbs "$@" && ! compgen -G '/sys/class/infiniband/*' >/dev/null; then
  say "this host has no RDMA device; try './dev guest weft info' or './dev demo perf --backend=verbs'"
fi
exec "$program" "$@"
