#!/usr/bin/env bash
# Usage: rails.sh rails|flat IMAGE_FILE...
#
# Runs rails_test on two guests at once, in WEFT_TEST_CONFIGURATION: its cases for
# a subnet on each wire, or those for one flat network. As in two_guests.sh, the
# script is also each guest's command.
set -euo pipefail

readonly network=$1

if [[ $2 != server && $2 != client ]]; then
  self="$(printf %q "$0") $network"
  [[ $network == flat ]] && wires=(--flat --server-rails=2 --client-rails=4) || wires=(--server-rails=4 --client-rails=3)
  exec testing/guest/run_two.sh "$(dirname "$2")" --ready= --linger=60 --management "${wires[@]}" \
    "--server=$self server" "--client=$self client"
fi

export WEFT_TEST_ROLE=$2 WEFT_MODEL_SECONDS=${WEFT_MODEL_SECONDS:-20}
export UCX_RDMA_CM_TIMEOUT=2s # See docs/platforms.md.
[[ $2 == client ]] || unset XML_OUTPUT_FILE TEST_PREMATURE_EXIT_FILE
# A failure leaves the wires as they were harmed.
exec testing/network/rails_test --gtest_fail_fast "--gtest_filter=${TESTBRIDGE_TEST_ONLY:-${network^}.*}"
