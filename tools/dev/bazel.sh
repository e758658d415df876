#!/usr/bin/env bash
# ./dev bazel: runs Bazel, offline, in the caller's directory.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

need_bazel
need_guest_packages
exec "${bazel[@]}" "$@"
