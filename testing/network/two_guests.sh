#!/usr/bin/env bash
# Usage: two_guests.sh IMAGE_FILE...
#
# Runs wire_test on two guests at once, in WEFT_TEST_CONFIGURATION. The script is
# also each guest's command. The client writes the report, and a failure on the
# server fails the run.
set -euo pipefail

PATH=$PATH:/usr/sbin:/sbin
readonly program=testing/network/wire_test

if [[ $1 != server && $1 != client ]]; then
  self=$(printf %q "$0")
  exec testing/guest/run_two.sh "$(dirname "$1")" --ready= --linger=60 --mortal=server \
    "--server=$self server" --server-mtu=1500 "--client=$self client" --client-mtu=1500
fi

export WEFT_TEST_ROLE=$1
export UCX_RDMA_CM_TIMEOUT=2s # See rule 9 in the limits of docs/contract.md.
[[ $1 == client ]] || unset XML_OUTPUT_FILE TEST_PREMATURE_EXIT_FILE
if [[ $WEFT_TEST_CONFIGURATION == *tcp ]]; then
  rdma link delete rxe0
  ip link set "$WEFT_GUEST_INTERFACE" gso_max_segs 1 # So that netem sees single packets.
fi
# The last test powers the server off, so it must not follow a failure.
exec "$program" --gtest_fail_fast
