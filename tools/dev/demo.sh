#!/usr/bin/env bash
# ./dev demo: runs an example, or `weft perf`, as separate processes.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

name=rma
if [[ ${1:--} != -* ]]; then
  name=$1
  shift
fi
case $name in
  rma | kv_cache) runner=run_pair.sh program=examples/$name ;;
  block_store) runner=run_block_store.sh program=examples/$name ;;
  perf) runner=run_perf.sh program=tools/weft ;;
  *) die "there is no demo '$name'; choose from rma, kv_cache, block_store and perf" ;;
esac
program=$(build_program "$program")
demo=("$root/examples/$runner" "$program")
[[ " $* " == *" --backend"[=\ ]* || ${WEFT_BACKEND:-} ]] || set -- --backend=ucx "$@"

cd "$root"
if wants_verbs "$@" && [[ -z ${WEFT_RDMA_ADDRESS:-} ]]; then
  say "running in the Soft-RoCE guest; to use a device of this host, set WEFT_RDMA_ADDRESS to its IP address"
  # The guest is slow, and has little memory.
  [[ $name != kv_cache ]] || demo+=(--size=512K --decoders=1)
  exec tools/dev/guest.sh "${demo[@]}" "$@"
fi
exec "${demo[@]}" "$@"
