#!/usr/bin/env bash
# ./dev guest: runs a host command in the Soft-RoCE guest.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

(($#)) || die "usage: ./dev guest COMMAND [ARGS]"
need_guest_packages
image=$("$root/testing/guest/prepare.sh")
exec "$root/testing/guest/run.sh" "$image" "$@"
