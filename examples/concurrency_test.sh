#!/usr/bin/env bash
# Runs the coroutine, Asio and shared table examples: on verbs if
# WEFT_RDMA_ADDRESS names a device, and otherwise on UCX over loopback.
set -euo pipefail

cd "$(dirname "$0")"
host=${WEFT_RDMA_ADDRESS:-127.0.0.1}
if [[ -n ${WEFT_RDMA_ADDRESS:-} ]]; then
  backend=verbs interface=$WEFT_RDMA_INTERFACE updates=600
else
  backend=ucx interface=lo updates=1000000
fi

# check COUNT TEXT COMMAND [ARGS]: it succeeds, and COUNT of its lines have TEXT.
check() {
  local output status=0
  output=$("${@:3}" 2>&1) || status=$?
  echo "$output"
  ((status == 0)) && [[ $(grep -cF -- "$2" <<<"$output") == "$1" ]] && return
  echo "FAILED with status $status, expecting $1 lines with '$2': ${*:3}" >&2
  exit 1
}

for mode in --poll=true --poll=false; do
  check 4 "verified 65536 bytes" \
    ./run_pair.sh ./rma_coroutine "--backend=$backend" --size=64K --connections=2 "$mode"
done
check 1 "verified 20 echoes" ./run_pair.sh ./asio_loop "--backend=$backend"

root=()
if [[ -n ${WEFT_GUEST_ADDRESS:-} ]]; then
  # Open MPI refuses the name that a kernel has until it is given one.
  [[ $HOSTNAME != "(none)" ]] || echo guest >/proc/sys/kernel/hostname
else
  # On a shared host the default port may be taken. This keeps one for rank 0,
  # by binding it without listening, until the script ends.
  coproc reservation {
    python3 -I -S -c '
import socket, sys
port = socket.socket()
port.bind((sys.argv[1], 0))
port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
print(port.getsockname()[1], flush=True)
sys.stdin.read()' "$host"
  }
  read -r port <&"${reservation[0]}"
  root=(-x "WEFT_ROOT=$host:$port")
fi

# Each member prints its last line only if all its checks have passed. Open MPI
# wants a home, and a path short enough for a Unix socket.
session=$(mktemp -d /tmp/weft-mpi.XXXXXX)
trap 'rm -rf "$session"' EXIT
check 4 "removed" env "HOME=$session" "TMPDIR=$session" \
  mpirun -np 4 --host localhost:4 --bind-to none --allow-run-as-root --timeout 200 \
  --mca plm isolated --mca oob_tcp_if_include lo "${root[@]}" \
  ./shared_table "--backend=$backend" "--interfaces=$interface" "--host=$host" \
  "--updates=$updates" </dev/null

# MPICH's launcher, inside what looks like a Slurm step of one task.
check 3 "removed" env SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_JOB_ID=1 SLURM_STEP_ID=0 \
  SLURM_STEP_NODELIST=localhost ${port:+"WEFT_ROOT=$host:$port"} MPIEXEC_TIMEOUT=200 \
  mpiexec.hydra -launcher fork -rmk user -hosts 127.0.0.1 -iface lo -n 3 \
  ./shared_table "--backend=$backend" "--interfaces=$interface" "--host=$host" --updates=600 </dev/null
