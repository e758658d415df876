#!/usr/bin/env bash
# Usage: run_block_store.sh PROGRAM [FLAGS]
#
# Copies a random file into a block_store and out again. The server is killed
# half-way through each direction, and at the end each of its threads has a
# stopped client. Fails unless the copies have the original's checksum.
# local_address.sh has the environment variables.
set -euo pipefail
source "$(dirname "$0")/local_address.sh"

die() {
  echo "run_block_store: $*" >&2
  exit 1
}

(($#)) || die "usage: run_block_store.sh PROGRAM [FLAGS]"
find_local_address
# Nothing that it starts outlives this script. The flags come last, to override.
store=(setpriv --pdeathsig KILL "$1" "--interfaces=$interface" --size=4000001 --threads=2 "${@:2}")
limit=(timeout --foreground "$seconds")
work=$(mktemp -d /tmp/weft-store.XXXXXX)
# shellcheck disable=SC2317 # The trap calls it.
clean_up() {
  # shellcheck disable=SC2046 # One word for each process.
  stop $(jobs -p)
  rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM
mkfifo "$work"/{announcement,input,output,stall1,stall2}

# stop PID...
stop() { { kill -KILL "$@" && wait "$@"; } 2>/dev/null || true; }

# The first server picks a port, and the later ones take it again.
address=$host:0
start_server() {
  "${store[@]}" "--listen=$address" "--file=$work/store" >"$work/announcement" 3>&- &
  server=$!
  read -rt "$seconds" _ _ address <"$work/announcement" || die "the server did not start"
  echo "the server listens on $address"
}

restart_server() {
  echo "killing the server"
  stop "$server"
  start_server
}

# verify FILE
verify() {
  local sum
  sum=$(sha256sum <"$1")
  [[ $sum == "$original" ]] || die "the copy differs from the original"
  echo "verified: the copy has the original's checksum, ${sum:0:16}"
}

start_server
size=$(stat --format=%s "$work/store")
((size >= 1 << 20)) || die "--size must be at least 1M, for a copy to be caught half-way"
head --bytes="$size" /dev/urandom >"$work/original"
original=$(sha256sum <"$work/original")

# A pipe holds a client at whatever point this script has fed or drained it to.
echo "== writing, across a restart"
"${limit[@]}" "${store[@]}" "--connect=$address" --write <"$work/input" &
client=$!
exec 3>"$work/input"
head --bytes=$((size / 2)) "$work/original" >&3
restart_server
tail --bytes=+$((size / 2 + 1)) "$work/original" >&3
exec 3>&-
wait "$client" || die "the writer failed"

echo "== reading, across a restart"
"${limit[@]}" "${store[@]}" "--connect=$address" >"$work/output" &
client=$!
exec 3<"$work/output"
head --bytes=$((size / 2)) <&3 >"$work/copy"
restart_server
cat <&3 >>"$work/copy"
wait "$client" || die "the reader failed"
verify "$work/copy"

echo "== writing and reading, beside clients that are stopped with a get in flight"
for pipe in "$work"/stall{1,2}; do
  "${store[@]}" "--connect=$address" >"$pipe" &
  exec {stalled}<"$pipe"
  [[ $("${limit[@]}" head --bytes=1 <&"$stalled" | wc --bytes) == 1 ]] || die "a reader failed"
  kill -STOP $!
done
head --bytes="$size" /dev/urandom >"$work/original"
original=$(sha256sum <"$work/original")
"${limit[@]}" "${store[@]}" "--connect=$address" --write <"$work/original" || die "the writer failed"
"${limit[@]}" "${store[@]}" "--connect=$address" >"$work/copy" || die "the reader failed"
verify "$work/copy"
