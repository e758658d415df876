#!/usr/bin/env bash
# Usage: without_ucx.sh PROGRAM
#
# Runs a lone copy of a program that has every backend, where UCX's files do not
# exist, and expects it to fall back to verbs.
set -euo pipefail

# The files vanish only in a mount namespace of this script's own.
if [[ $1 != --unshared ]]; then
  flags=(--mount)
  ((EUID == 0)) || flags+=(--map-root-user)
  exec unshare "${flags[@]}" "$0" --unshared "$@"
fi

scratch=$(mktemp -d /dev/shm/without-ucx.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
cp "$2" "$scratch/program"

# In an overlay, the device 0:0 stands for a deleted file.
libdir=$(pkg-config --variable=libdir ucx)
mkdir "$scratch/deleted"
for file in "$libdir"/libuc[mpst].so* "$libdir/ucx"; do
  mknod "$scratch/deleted/${file##*/}" c 0 0
done
mount -t overlay -o "ro,lowerdir=$scratch/deleted:$libdir" overlay "$libdir"

output=$(cd "$scratch" && ./program)
echo "$output"
[[ $output == "OK on verbs: auto fell back: ucx: cannot load UCX"*"No such file"* ]]
