#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: sets the machine up, runs the job that run.sh wrote
# and powers off. A failure here ends in a panic, whose console run.sh shows.
set -eu
/bin/busybox --install -s /bin
export PATH=/bin

# mount_share TAG DIRECTORY OPTIONS
mount_share() {
  mkdir -p "$2"
  mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

load_modules() {
  while read -r module; do
    insmod "/modules/$module"
  done </modules/order
}

mount_files() {
  mount_share job /job cache=none
  mount_share host /host ro,cache=loose
  mount -t proc proc /host/proc # tc reads the length of a tick there.
  mount -t sysfs sysfs /host/sys
  mount -t devtmpfs devtmpfs /host/dev
  mkdir /host/dev/shm /host/dev/pts
  mount -t tmpfs tmpfs /host/dev/shm
  mount -t devpts devpts /host/dev/pts
  ln -s /proc/self/fd /host/dev/fd
  ln -s fd/0 /host/dev/stdin
  ln -s fd/1 /host/dev/stdout
  ln -s fd/2 /host/dev/stderr

  # An overlay, because a checkout or Bazel's output may be in the host's /tmp.
  mkdir /scratch
  mount -t tmpfs tmpfs /scratch
  mkdir -m 1777 /scratch/upper /scratch/work
  mount -t overlay -o lowerdir=/host/tmp,upperdir=/scratch/upper,workdir=/scratch/work overlay /host/tmp

  for share in /job/writable/*; do
    [ -e "$share" ] || continue
    mount_share "${share##*/}" "/host$(cat "$share")" cache=mmap
  done
}

# Without `env`, BusyBox would prefer its own program of that name.
from_host() {
  PATH=/usr/sbin:/usr/bin:/sbin:/bin /bin/chroot /host /usr/bin/env "$@"
}

# add_interface NAME ADDRESS CARD MTU: without a card, it leads nowhere.
add_interface() {
  if [ "$3" = none ]; then
    ip link add "$1" type dummy
  else
    ip link set "$3" name "$1"
  fi
  ip address add "$2/24" dev "$1"
  ip link set "$1" mtu "$4" up
}

# route_by_source INTERFACE ADDRESS TABLE: with several interfaces on one subnet,
# Linux would otherwise answer ARP on all of them, and send through the first.
route_by_source() {
  echo 1 >"/proc/sys/net/ipv4/conf/$1/arp_ignore"
  echo 2 >"/proc/sys/net/ipv4/conf/$1/arp_announce"
  ip route add "${2%.*}.0/24" dev "$1" src "$2" table "$3"
  ip rule add from "$2" table "$3"
}

# start_rail INTERFACE ADDRESS
start_rail() {
  rail=${1#roce}
  [ "$layout" != flat ] || route_by_source "$1" "$2" $((100 + rail))
  # shellcheck disable=SC2086 # The settings are several words.
  [ -z "$netem" ] || from_host tc qdisc add dev "$1" root netem $netem
  from_host rdma link add "rxe$rail" type rxe netdev "$1"
  if [ "$rail" = 0 ]; then
    export WEFT_GUEST_INTERFACE="$1" WEFT_GUEST_ADDRESS="$2"
    export WEFT_RDMA_INTERFACE="$1" WEFT_RDMA_ADDRESS="$2"
  fi
  export WEFT_GUEST_RAILS=$((rail + 1))
  export WEFT_RDMA_INTERFACES="${WEFT_RDMA_INTERFACES:+$WEFT_RDMA_INTERFACES,}$1"
}

start_network() {
  ip link set lo up
  read -r layout netem </job/network
  while read -r name address card mtu; do
    add_interface "$name" "$address" "$card" "$mtu"
    case $name in
      roce*) start_rail "$name" "$address" ;;
      *) export WEFT_GUEST_MANAGEMENT_ADDRESS="$address" ;;
    esac
  done </job/interfaces
}

# Linux rewrites its own code as it loads modules, and as it first uses a protocol.
# If another processor is in that code, QEMU 7.2's emulation can keep a half-written
# copy, and the kernel dies on an int3. So the second starts only after those.
start_second_processor() {
  # Nothing listens: a refused connection is enough.
  # shellcheck disable=SC2016 # Bash expands it.
  from_host bash -c 'for port in /dev/{tcp,udp}/{127.0.0.1,::1}/9; do echo >"$port"; done' 2>/dev/null || true
  echo 1 >/host/sys/devices/system/cpu/cpu1/online
}

run_job() {
  # Pipes rather than the files themselves, which `>/dev/stderr` would truncate.
  mkfifo /stdout /stderr
  cat /stdout >/job/stdout &
  cat /stderr >/job/stderr &
  cp /job/command /host/dev/.command

  # libfabric reads all of kallsyms as it starts, which takes half a second here.
  # When the first process of a PID namespace ends, so does whatever the command
  # left running, and the pipes close. The outer shell stays as that process,
  # because signals treat it specially.
  status=0
  unshare --pid --fork sh -c \
    'mount -t proc proc /host/proc && mount --bind /dev/null /host/proc/kallsyms &&
      chroot /host /bin/bash /dev/.command; exit' \
    </dev/null >/stdout 2>/stderr || status=$?
  wait
  sync
  echo "$status" >/job/status
}

mkdir -p /dev /proc
mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
load_modules
mount_files
start_network
start_second_processor
run_job
poweroff -f
