#!/usr/bin/env bash
# ./dev fuzz: runs the targets of testing/fuzz/ under libFuzzer.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

all=(frames handshake key ticket address)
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

for target in "${targets[@]}"; do
  corpus=$work/corpus/$target
  mkdir -p "$corpus"
  say "fuzzing $target for $seconds s"
  WEFT_FUZZ_TARGET=$target WEFT_FUZZ_SAMPLE=$corpus/sample "$work/fuzzer" \
    -max_total_time="$seconds" -max_len=16384 -malloc_limit_mb=16 -timeout=20 \
    -verbosity=0 -print_final_stats=1 -artifact_prefix="$work/$target-" "$corpus"
done
