#!/usr/bin/env bash
# Usage: without_libraries.sh PATTERNS COMMAND [ARGS]
#
# Runs a command where those of the system's libraries do not exist that match
# PATTERNS, which has spaces between them.
set -euo pipefail

# The files vanish only in a mount namespace of this script's own.
if [[ $1 != --unshared ]]; then
  flags=(--mount)
  ((EUID == 0)) || flags+=(--map-root-user)
  exec unshare "${flags[@]}" "$0" --unshared "$@"
fi

libdir=$(pkg-config --variable=libdir ucx)
read -ra patterns <<<"$2"
deleted=$(mktemp -d /dev/shm/weft-deleted.XXXXXX)
trap 'rm -rf "$deleted"' EXIT
for pattern in "${patterns[@]}"; do
  # In an overlay, the device 0:0 stands for a deleted file.
  compgen -G "$libdir/$pattern" | while read -r file; do mknod "$deleted/${file##*/}" c 0 0; done
done
mount -t overlay -o "ro,lowerdir=$deleted:$libdir" overlay "$libdir"
"${@:3}"
