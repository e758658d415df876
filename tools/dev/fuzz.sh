#!/usr/bin/env bash
# ./dev fuzz: runs the targets of testing/fuzz/ under libFuzzer.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

all=(frames tcp_frames handshake tcp_handshake key ticket address parts)
targets=()
seconds=600
for argument; do
  if [[ $argument =~ ^--seconds=([1-9][0-9]*)$ ]]; then
    seconds=${BASH_REMATCH[1]}
  elif [[ " ${all[*]} " == *" $argument "* ]]; then
    targets+=("$argument")
  else
    die "fuzz takes --seconds=N and any of: ${all[*]}; not '$argument'"
  fi
done
((${#targets[@]})) || targets=("${all[@]}")

need_build_packages
need_packages clang-19 libclang-rt-19-dev llvm-19 make

# Outside Bazel, where a change of compiler would discard every other build.
work=$cache/fuzz/$(cksum <<<"$root" | cut -d' ' -f1)
mkdir -p "$work/include"
ln -sfn "$root" "$work/include/weft"
make -s -j"$(nproc)" -C "$work" -f "$root/testing/fuzz/fuzzer.mk" fuzzer

# fuzz TARGET: prints its log only at the end, as several run at once.
fuzz() {
  local corpus=$work/corpus/$1 status=0
  mkdir -p "$corpus"
  say "fuzzing $1 for $seconds s"
  WEFT_FUZZ_TARGET=$1 WEFT_FUZZ_SAMPLE=$corpus/sample "$work/fuzzer" \
    -max_total_time="$seconds" -max_len=16384 -malloc_limit_mb=16 -timeout=20 \
    -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix="$work/$1-" "$corpus" &>"$work/$1.log" || status=1
  sed "s/^/$1: /" "$work/$1.log"
  return "$status"
}

export -f fuzz say
export work seconds
# shellcheck disable=SC2016 # The inner shell expands it.
printf '%s\n' "${targets[@]}" | xargs --max-args=1 --max-procs="$(nproc)" bash -c 'fuzz "$1"' - ||
  die "a fuzzer found a fault; its input is in $work"
