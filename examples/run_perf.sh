#!/usr/bin/env bash
# Usage: run_perf.sh WEFT [FLAGS]
#
# Runs `weft serve`, and `weft perf FLAGS` against it. local_address.sh has the
# environment variables.
set -euo pipefail
source "$(dirname "$0")/local_address.sh"

die() {
  echo "run_perf: $*" >&2
  exit 1
}

(($#)) || die "usage: run_perf.sh WEFT [FLAGS]"
find_local_address
backend=auto
[[ ! " $* " =~ \ --backend[=\ ]([^ ]+) ]] || backend=${BASH_REMATCH[1]}

exec 3< <(exec "$1" serve "$host:0" "--interfaces=$interface" "--backend=$backend")
server=$!
trap 'kill "$server" 2>/dev/null || true; wait' EXIT
read -rt "$seconds" -u 3 _ _ address || die "the server did not start"
timeout --foreground "$seconds" "$1" perf "$address" "--interfaces=$interface" "${@:2}"
