#!/usr/bin/env bash
# Usage: run_two.sh IMAGE --server=COMMAND --client=COMMAND [OPTIONS]
#
# Runs two Bash commands, each in a guest of its own as run.sh would. Virtual
# wires join the guests' Soft-RoCE devices, and lead nowhere else. The server is
# 192.0.2.1 and the client 192.0.2.2; run.sh lists the addresses of further rails.
#
#   --ready=TEXT         the client starts once the server has printed this
#                        (default "listening on"; if empty, once it has started)
#   --linger=SECONDS     how long the server may outlast the client (default 3)
#   --rails=N            devices in each guest, from 1 to 4 (default 1), each with a
#                        wire and a subnet of its own
#   --server-rails=N     the same for that side; a rail that the other side lacks
#   --client-rails=N     leads nowhere
#   --flat               all rails form one network with one subnet, and are routed
#                        by source; taking one down deletes its table, 100 + N
#   --management         a further wire, mgmt0, with no RDMA device
#   --server-mtu=N       that side's MTU (default 9000)
#   --client-mtu=N
#   --server-netem=TEXT  `tc netem` settings for what that side sends on each rail,
#   --client-netem=TEXT  such as "delay 2ms loss 1%"
#   --mortal=SIDE        that side's guest may power off, and the run goes on
#
# The run ends when either command fails, with its status, or else with the
# client's command. A server that lingers for longer is stopped, which is no
# failure. run.sh has the other statuses, and the time limit.
set -euo pipefail

die() {
  echo "guest: $*" >&2
  exit 125
}

# in_guest PREFIX COMMAND: the files PREFIX.* are the signals to and from the
# host. The guest outlives its command, since the peer may still need its kernel.
# shellcheck disable=SC2317 # It runs in the guests.
in_guest() {
  # Under emulation, starting `sleep` ten times a second would take much of a core.
  exec {silence}<> <(:)
  await() { until [[ -e $1 ]]; do read -rt 0.1 -u "$silence"; done; }
  : >"$1.up"
  { await "$1.start"; bash -c "$2"; echo $? >"$1.status"; } &
  await "$1.end"
  return 0
}

readonly usage="usage: run_two.sh IMAGE --server=COMMAND --client=COMMAND [OPTIONS]"
(($#)) || die "$usage"
image=$1
shift
declare -A option=([ready]="listening on" [linger]=3 [rails]=1)
while (($#)); do
  if [[ $1 == --flat || $1 == --management ]]; then
    option[${1#--}]=yes
    shift
    continue
  fi
  [[ $1 =~ ^--(ready|linger|mortal|rails|(server|client)(-mtu|-netem|-rails)?)(=|$) ]] || die "unknown option '$1'"
  if [[ $1 == *=* ]]; then
    option[${BASH_REMATCH[1]}]=${1#*=}
  else
    (($# > 1)) || die "$1 needs a value"
    option[${BASH_REMATCH[1]}]=$2
    shift
  fi
  shift
done
[[ ${option[server]:-} && ${option[client]:-} ]] || die "$usage"
[[ ${option[linger]} =~ ^(0|[1-9][0-9]*)$ ]] || die "--linger takes a number of seconds"
declare -A rails=() peer=([server]=client [client]=server)
for side in server client; do
  rails[$side]=${option[$side-rails]:-${option[rails]}}
  [[ ${rails[$side]} =~ ^[1-4]$ ]] || die "a guest has from 1 to 4 rails, not '${rails[$side]}'"
done

# Not under TMPDIR, which may be too long for a socket's path.
wire=$(mktemp -d /tmp/weft-wire.XXXXXX)
declare -A guests=()
# shellcheck disable=SC2317 # The trap calls it.
clean_up() {
  ((${#guests[@]} == 0)) || kill "${guests[@]}" 2>/dev/null || true
  wait
  rm -rf "$wire"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

boot() {
  mkfifo "$wire/$1.pipe"
  : >"$wire/$1.log"
  tee "$wire/$1.log" <"$wire/$1.pipe" | sed --unbuffered "s/^/$1: /" &
  WEFT_GUEST_WIRE=$1:$wire WEFT_GUEST_MTU=${option[$1-mtu]:-} WEFT_GUEST_NETEM=${option[$1-netem]:-} \
    WEFT_GUEST_RAILS=${rails[$1]} WEFT_GUEST_PEER_RAILS=${rails[${peer[$1]}]} \
    WEFT_GUEST_FLAT=${option[flat]:-} WEFT_GUEST_MANAGEMENT=${option[management]:-} \
    setpriv --pdeathsig TERM "$(dirname "$(realpath "$0")")/run.sh" "$image" \
    bash -c "$(declare -f in_guest); in_guest \"\$@\"" guest "$wire/$1" "${option[$1]}" &>"$wire/$1.pipe" &
  guests[$1]=$!
}

# Lets the guests deliver the last of their output, and exits.
finish() {
  touch "$wire"/{server,client}.end
  wait
  guests=()
  exit "$1"
}

# Pauses, and ends the run if a guest or its command has failed.
watch() {
  local side status
  sleep 0.1
  for side in "${!guests[@]}"; do
    if ! kill -0 "${guests[$side]}" 2>/dev/null; then
      [[ $side != "${option[mortal]:-}" || ! -e $wire/client.start ]] || continue
      wait "${guests[$side]}" || exit
      die "the $side's guest ended early"
    fi
    [[ -s $wire/$side.status ]] || continue
    status=$(<"$wire/$side.status")
    ((status != 0)) || continue
    sleep 1 # The other one's account of the failure is often the more useful.
    echo "guest: the $side exited with status $status" >&2
    finish "$status"
  done
}

wires_are_ready() {
  local wires=$((rails[server] < rails[client] ? rails[server] : rails[client])) sockets=("$wire"/*.socket)
  [[ -z ${option[flat]:-} ]] || wires=1
  [[ -z ${option[management]:-} ]] || ((++wires))
  [[ -S ${sockets[0]} && ${#sockets[@]} == "$wires" ]]
}

server_is_ready() {
  [[ -e $wire/server.up && $(<"$wire/server.log") == *"${option[ready]}"* ]]
}

# run.sh's time limit bounds these loops.
touch "$wire/server.start"
boot server
until wires_are_ready; do watch; done
boot client
patience=30
until server_is_ready; do
  watch
  [[ ! -s $wire/server.status ]] || ((--patience)) ||
    die "the server ended without printing '${option[ready]}'; --ready sets the text"
done
touch "$wire/client.start"
until [[ -s $wire/client.status ]]; do watch; done
for ((tenths = option[linger] * 10; tenths > 0; --tenths)); do
  [[ -s $wire/server.status ]] || ! kill -0 "${guests[server]}" 2>/dev/null || watch
done
watch
finish 0
