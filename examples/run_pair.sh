#!/usr/bin/env bash
# Usage: run_pair.sh PROGRAM [FLAGS]
#
# Runs an example as a server and as its client, shows what each printed, and
# fails if either does. The server must print `listening on ADDRESS`.
# local_address.sh has the environment variables.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/local_address.sh"

die() {
  echo "run_pair: $*" >&2
  exit 1
}

(($#)) || die "usage: run_pair.sh PROGRAM [FLAGS]"
program=$1
flags=("${@:2}")
find_local_address

logs=$(mktemp -d --tmpdir weft-pair.XXXXXX)
declare -A running=()
verdict=
# shellcheck disable=SC2317 # The trap calls it.
finish() {
  ((${#running[@]} == 0)) || kill "${running[@]}" 2>/dev/null || true
  wait
  local role
  for role in server client; do
    [[ ! -e $logs/$role ]] || awk -v role="$role" '{ print role ": " $0 }' "$logs/$role"
  done
  [[ -z $verdict ]] || echo "run_pair: $verdict" >&2
  rm -rf "$logs"
}
trap finish EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

# Ends the run, with a message that comes after the processes' own.
fail() {
  verdict=$*
  exit 1
}

# start ROLE FLAG
start() {
  touch "$logs/$1"
  timeout --kill-after=5 "$seconds" "$program" "$2" "--interfaces=$interface" "${flags[@]}" \
    </dev/null &>"$logs/$1" &
  running[$1]=$!
}

# Forgets each process that has ended, and fails if it did.
reap() {
  local role status
  for role in "${!running[@]}"; do
    ! kill -0 "${running[$role]}" 2>/dev/null || continue
    status=0
    wait "${running[$role]}" || status=$?
    unset "running[$role]"
    ((status != 0)) || continue
    ((status != 124)) || fail "the $role was stopped after $seconds s; WEFT_PAIR_TIMEOUT sets the limit"
    # The other one's account of the failure is often the more useful.
    ((${#running[@]} == 0)) || sleep 1
    fail "the $role exited with status $status"
  done
}

# `timeout` bounds both loops.
start server "--listen=$host:0"
address=
until [[ $address ]]; do
  sleep 0.05
  reap
  ((${#running[@]})) || fail "the server ended before a client had connected"
  # `read` fails on a line that is still being written.
  while read -r line; do
    [[ $line != "listening on "* ]] || address=${line#listening on }
  done <"$logs/server"
done

start client "--connect=$address"
while ((${#running[@]})); do
  sleep 0.05
  reap
done
