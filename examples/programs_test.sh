#!/usr/bin/env bash
# Runs kv_cache and block_store: on verbs if WEFT_RDMA_ADDRESS names a device, and
# otherwise on UCX over loopback. Each checks its own bytes.
set -euo pipefail

cd "$(dirname "$0")"
source ../testing/programs/expect.sh
if [[ -n ${WEFT_RDMA_ADDRESS:-} ]]; then
  backend=verbs path=native aborts=20 size=1100001
else
  backend=ucx path=checked aborts=1000 size=4000001
fi
[[ ${WEFT_TEST_SCALE:-} != full ]] || aborts=1000

# Without a refused put, the run would say nothing about revocation.
expect "path: $path.* $aborts aborted, [1-9][0-9]* late puts refused.*verified 64 pages" \
  ./run_pair.sh ./kv_cache "--backend=$backend" "--aborts=$aborts" --size=2M

expect "reconnecting.*wrote $size bytes on $backend.*reconnecting.*path is $path.*verified.*verified" \
  ./run_block_store.sh ./block_store "--backend=$backend" "--size=$size"
