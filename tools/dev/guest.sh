#!/usr/bin/env bash
# ./dev guest: runs a host command in the Soft-RoCE guest, or two in a pair.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

(($#)) || die "usage: ./dev guest COMMAND [ARGS], or ./dev guest --server=COMMAND --client=COMMAND [OPTIONS]"
need_guest_packages
if [[ " $* " =~ [\ =]weft\  ]]; then
  program=$(build_program tools/weft)
  PATH=${program%/*}:$PATH
fi
runner=run.sh
[[ $1 != --* ]] || runner=run_two.sh
image=$("$root/testing/guest/prepare.sh")
exec "$root/testing/guest/$runner" "$image" "$@"
