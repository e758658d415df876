#!/usr/bin/env bash
# Usage: without_ucx.sh PROGRAM
#
# Runs a lone copy of a program that has every backend, where UCX's files do not
# exist, and expects it to fall back to verbs.
set -euo pipefail

without=$(realpath "$(dirname "$0")/without_libraries.sh")
scratch=$(mktemp -d /dev/shm/without-ucx.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
cp "$1" "$scratch/program"

output=$(cd "$scratch" && "$without" 'libuc[mpst].so* ucx' ./program)
echo "$output"
[[ $output == "OK on verbs: auto fell back: ucx: cannot load UCX"*"No such file"* ]]
