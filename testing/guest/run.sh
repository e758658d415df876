#!/usr/bin/env bash
# Usage: run.sh IMAGE COMMAND [ARGS]
#
# Runs a host command in a new virtual machine that has Soft-RoCE devices and
# no other network. IMAGE is a directory from prepare.sh.
#
# The command runs as root in the current directory, with the caller's environment
# and no standard input. It sees the host's files read-only. Its writes to the
# current directory and to Bazel's test directories reach the host; those to /tmp
# and /dev/shm stay in the guest, and only those two can hold a Unix socket.
# WEFT_GUEST_ADDRESS and WEFT_GUEST_INTERFACE name the first device, as do
# WEFT_RDMA_ADDRESS and WEFT_RDMA_INTERFACE. WEFT_RDMA_INTERFACES lists them all,
# with commas, and WEFT_GUEST_RAILS counts them.
#
# Rail N is the interface roceN with the device rxeN. H is 1, or 2 in a client.
#
#   roce0            192.0.2.H
#   roce1 to roce3   198.18.N.H, or 192.0.2.NH on a flat network
#   mgmt0            198.51.100.H, which is WEFT_GUEST_MANAGEMENT_ADDRESS
#
# Where wires join two guests, `echo set_link cableN off >/dev/ttyS1` pulls rail N's
# cable at this end, and `on` plugs it back.
#
# The exit status is the command's, or 124 if time ran out, or 125 if the guest
# failed.
#
#   WEFT_GUEST_TIMEOUT      seconds, boot included (default: Bazel's, or 900)
#   WEFT_GUEST_MEMORY       as for QEMU's -m (default 2G)
#   WEFT_GUEST_ACCELERATOR  kvm or tcg (default: what prepare.sh found to work)
#   WEFT_GUEST_RAILS        how many devices, from 1 to 4 (default 1)
#   WEFT_GUEST_FLAT         if not empty, all rails are on one subnet
#   WEFT_GUEST_MANAGEMENT   if not empty, there is also mgmt0, which has no RDMA
#   WEFT_GUEST_MTU          of each rail (default 9000, enough for RoCE's 4096)
#   WEFT_GUEST_NETEM        `tc netem` settings for the packets that each rail sends
#   WEFT_GUEST_WIRE         server:DIRECTORY or client:DIRECTORY; see run_two.sh
#   WEFT_GUEST_PEER_RAILS   how many rails the wire's other end has (default: as many)
set -euo pipefail

# These describe the host or this shell, so the command does not inherit them.
readonly host_variables='^(TMPDIR|PWD|OLDPWD|SHLVL|_|BASHOPTS|SHELLOPTS|WEFT_(GUEST|RDMA)_((MANAGEMENT_)?ADDRESS|INTERFACES?|(PEER_)?RAILS|WIRE))$'

die() {
  echo "guest: $*" >&2
  exit 125
}

(($# >= 2)) || die "usage: run.sh IMAGE COMMAND [ARGS]"
image=$1
shift
[[ ! -e $image/error ]] || die "the image could not be made:"$'\n'"$(<"$image/error")"
[[ -e $image/vmlinux ]] || die "there is no image in $image; prepare.sh makes one, or says what is missing"
here=$(dirname "$(realpath "$0")")
# Ending before Bazel's limit leaves time to show the guest's console.
seconds=${WEFT_GUEST_TIMEOUT:-$((${TEST_TIMEOUT:-0} > 10 ? TEST_TIMEOUT - 3 : 900))}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "WEFT_GUEST_TIMEOUT must be a positive number of seconds, not '$seconds'"
wire=${WEFT_GUEST_WIRE:-}

# The job directory is all that passes between this script and init.sh.
job=$(mktemp -d --tmpdir weft-guest.XXXXXX)
machine=
# shellcheck disable=SC2317 # The trap calls it.
clean_up() {
  [[ -z $machine ]] || kill "$machine" 2>/dev/null || true
  wait
  rm -rf "$job"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

qemu=(qemu-system-x86_64 -nodefaults -no-user-config -display none -no-reboot -nic none)

# share TAG DIRECTORY [OPTIONS]: offers a host directory to the guest.
share() {
  qemu+=(-virtfs "local,mount_tag=$1,path=${2//,/,,},security_model=none,multidevs=remap${3:+,$3}")
}

add_files() {
  share host / readonly=on
  share job "$job"
  mkdir "$job/writable"
  local directory count=0
  for directory in "$PWD" "${wire#*:}" "${TEST_TMPDIR:-}" "${XML_OUTPUT_FILE:+$(dirname "$XML_OUTPUT_FILE")}"; do
    [[ -d $directory ]] || continue
    directory=$(realpath "$directory")
    [[ $directory != / ]] || continue
    share "writable$((++count))" "$directory"
    printf %s "$directory" >"$job/writable/writable$count"
  done
}

# add_wire NAME: a connection to the other guest, through a socket of that name.
add_wire() {
  local listens=on
  [[ $wire != client:* ]] || listens=off
  qemu+=(-netdev "stream,id=$1,server=$listens,addr.type=unix,addr.path=${wire#*:}/$1.socket")
}

# add_interface NAME ADDRESS MTU [NETDEV]: without a netdev, it leads nowhere.
cards=0
add_interface() {
  local card=none
  if [[ ${4:-} ]]; then
    qemu+=(-device "virtio-net-pci,id=cable${1#roce},netdev=$4,romfile=,mac=52:54:00:00:0$cards:0${2: -1}")
    card=eth$((cards++)) # Linux numbers them in this order.
  fi
  echo "$1 $2 $card $3" >>"$job/interfaces"
}

# The addresses are reserved for documentation and benchmarks, so they are nobody's.
add_network() {
  local host=1 mtu=${WEFT_GUEST_MTU:-9000} rails=${WEFT_GUEST_RAILS:-1} layout=separate rail address netdev
  if [[ ! $mtu =~ ^[1-9][0-9]{2,4}$ ]] || ((mtu < 576 || mtu > 65535)); then
    die "the MTU must be from 576 to 65535, not '$mtu'"
  fi
  [[ $rails =~ ^[1-4]$ ]] || die "WEFT_GUEST_RAILS must be from 1 to 4, not '$rails'"
  [[ $wire != client:* ]] || host=2
  [[ -z ${WEFT_GUEST_FLAT:-} ]] || layout=flat
  echo "$layout ${WEFT_GUEST_NETEM:-}" >"$job/network"

  # A flat network is a hub in each machine, and one wire between the hubs.
  if [[ $wire && $layout == flat ]]; then
    add_wire trunk
    qemu+=(-netdev "hubport,id=uplink,hubid=0,netdev=trunk")
  fi
  for ((rail = 0; rail < rails; ++rail)); do
    address=192.0.2.$((10 * rail + host)) netdev=
    [[ $rail == 0 || $layout == flat ]] || address=198.18.$rail.$host
    if [[ $wire && $layout == flat ]]; then
      netdev=roce$rail
      qemu+=(-netdev "hubport,id=$netdev,hubid=0")
    elif [[ $wire && $rail -lt ${WEFT_GUEST_PEER_RAILS:-$rails} ]]; then
      netdev=roce$rail
      add_wire "$netdev"
    fi
    add_interface "roce$rail" "$address" "$mtu" "$netdev"
  done
  if [[ ${WEFT_GUEST_MANAGEMENT:-} ]]; then
    [[ -z $wire ]] || add_wire mgmt0
    add_interface mgmt0 "198.51.100.$host" 1500 "${wire:+mgmt0}"
  fi
}

# The second serial port leads to the machine's monitor, whose answers go nowhere.
add_cables() {
  [[ $wire ]] || return 0
  mkfifo "$job"/{cables.in,cables.out}
  ln -s cables.out "$job/monitor.in"
  ln -s /dev/null "$job/monitor.out"
  qemu+=(-serial "pipe:$job/cables" -monitor "pipe:$job/monitor")
}

add_processors() {
  case ${WEFT_GUEST_ACCELERATOR:-$(<"$image/accelerator")} in
    kvm) qemu+=(-accel kvm -cpu host) ;;
    # With ERMS or FSRM, memcpy is `rep movsb`, which QEMU emulates byte by byte.
    tcg) qemu+=(-accel tcg -cpu "max,erms=off,fsrm=off,la57=off") ;;
    *) die "WEFT_GUEST_ACCELERATOR must be kvm or tcg" ;;
  esac
  qemu+=(-smp 2 -m "${WEFT_GUEST_MEMORY:-2G}")
}

add_kernel() {
  local options=(
    console=ttyS0 quiet panic=-1 rdinit=/init.sh
    # init.sh starts the second processor, and says why. The last two keep its start
    # from rewriting code.
    maxcpus=1 noreplace-smp no_ipi_broadcast=1
    # After cmpxchg16b, QEMU 7.2 can leave an earlier operand in the flags. An interrupt
    # then restores them, and the kernel panics in its allocator.
    clearcpuid=cx16
    # The rest save time. lpj takes a 2.5 GHz clock for busy waits without measuring it.
    mitigations=off cryptomgr.notests init_on_alloc=0 no_timer_check tsc=reliable lpj=10000000
  )
  # The kernel unpacks one archive after another.
  { cat "$image/base.cpio" && (cd "$here" && busybox cpio -o -H newc <<<init.sh); } >"$job/initrd"
  qemu+=(-machine "q35,sata=off,smbus=off,i8042=off" -bios qboot.rom -serial "file:$job/console")
  qemu+=(-kernel "$image/vmlinux" -initrd "$job/initrd" -append "${options[*]}")
}

# Prints the command as a Bash script, quoted so that every argument stays text.
command_script() {
  local name LC_ALL=C
  for name in $(compgen -e | grep -vE "$host_variables"); do
    printf 'export %s=%q\n' "$name" "${!name}"
  done
  printf 'cd %q || exit 125\n' "$(pwd -P)"
  printf 'exec --'
  printf ' %q' "$@"
}

# Copies a file to standard output as the guest writes it. If the reader goes
# away, the guest ends as a command in a pipeline would.
stream() {
  tail --bytes=+1 --follow --sleep-interval=0.1 --pid="$machine" "$1" && return
  [[ -e $job/status ]] || echo 141 >"$job/status"
  kill "$machine" 2>/dev/null
}

add_files
add_network
add_processors
add_kernel
add_cables
command_script "$@" >"$job/command"
touch "$job"/{stdout,stderr,console}

# The death signal ends the machine even if this script is killed outright.
setpriv --pdeathsig TERM timeout --foreground --kill-after=5 "$seconds" "${qemu[@]}" </dev/null &>"$job/qemu" &
machine=$!
stream "$job/stdout" &
stream "$job/stderr" >&2 &
machine_status=0
wait "$machine" || machine_status=$?
machine=
wait

[[ ! -s $job/status ]] || exit "$(<"$job/status")"
tail --quiet --lines=40 "$job/console" "$job/qemu" >&2
if ((machine_status == 124)); then
  echo "guest: stopped after $seconds s; WEFT_GUEST_TIMEOUT sets the limit" >&2
  exit 124
fi
die "the virtual machine stopped before the command had ended"
