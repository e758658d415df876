#!/usr/bin/env bash
# Usage: with_rdma.sh IMAGE COMMAND [ARGS]
#
# Runs a command where there is an RDMA device: on this host if WEFT_RDMA_ADDRESS
# holds the IP address of one, and otherwise in the guest. Either way the command
# finds the device in WEFT_RDMA_ADDRESS and WEFT_RDMA_INTERFACE, and all that it
# may use in WEFT_RDMA_INTERFACES: on this host, that one unless the caller lists more.
set -euo pipefail

if [[ -z ${WEFT_RDMA_ADDRESS:-} ]]; then
  exec "$(dirname "$(realpath "$0")")/run.sh" "$@"
fi

WEFT_RDMA_INTERFACE=$(PATH=$PATH:/usr/sbin:/sbin ip -oneline address show |
  awk -v prefix="$WEFT_RDMA_ADDRESS/" 'index($4, prefix) == 1 && !found++ { print $2 }')
if [[ -z $WEFT_RDMA_INTERFACE ]]; then
  echo "guest: no interface of this host has WEFT_RDMA_ADDRESS, '$WEFT_RDMA_ADDRESS'" >&2
  exit 125
fi
export WEFT_RDMA_INTERFACE WEFT_RDMA_INTERFACES=${WEFT_RDMA_INTERFACES:-$WEFT_RDMA_INTERFACE}
exec -- "${@:2}"
