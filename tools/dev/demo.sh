#!/usr/bin/env bash
# ./dev demo: runs the remote get/put example as two processes.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

cd "$root"
need_bazel
"${bazel[@]}" build --show_result=0 --ui_event_filters=-info //examples:rma
pair=(examples/run_pair.sh "$("${bazel[@]}" info bazel-bin)/examples/rma" "$@")

if [[ " $* " == *" --backend"[=\ ]"verbs "* && -z ${WEFT_RDMA_ADDRESS:-} ]]; then
  say "running in the Soft-RoCE guest; to use a device of this host, set WEFT_RDMA_ADDRESS to its IP address"
  exec tools/dev/guest.sh "${pair[@]}"
fi
exec "${pair[@]}"
