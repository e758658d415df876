#!/usr/bin/env bash
# ./dev soak: the long forms of the conformance suite.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

usage() {
  cat <<'END'
Usage: ./dev soak [PARTS] [--minutes=N]

  churn      Kill clients of a server under load, on every backend.
  model      Play random operations against the model, in every configuration.
  counts     Run the suite with its full counts and sizes, on the host.
  guest      The same in the guest, with a tenth of them, and eight decoders in kv_cache.
  device     Run the suite on the stand-in's device memory, in every mix and configuration.
  wire       Damage the wires between two guests, on every backend.
  libfabric  Run the suite on its verbs provider, as it is and under EFA's rules.
  asan       Run the suite on the host, and on verbs, under AddressSanitizer.
  tsan       Run the cases with threads under ThreadSanitizer.

The default is all. Churn and model share the N minutes (30), and the others
take what they need. It ends with the number of peer kills, timeouts, revocations and operations.
END
}

all=(churn model counts guest device wire libfabric asan tsan)
parts=()
minutes=30
for argument; do
  if [[ $argument =~ ^--minutes=([1-9][0-9]{0,3})$ ]]; then
    minutes=${BASH_REMATCH[1]}
  elif [[ " ${all[*]} " == *" $argument "* ]]; then
    parts+=("$argument")
  elif [[ $argument == --help ]]; then
    usage
    exit
  else
    die "soak takes --minutes=N and any of: ${all[*]}; not '$argument'"
  fi
done
((${#parts[@]})) || parts=("${all[@]}")

readonly package=//testing/conformance
readonly host=("$package:host") fake=("$package":memory{,_ordered,_unordered,_rails})
guest=("$package":{verbs,ucx_rdma})
# These take ports down, which is only for a guest's own.
[[ ${WEFT_RDMA_ADDRESS-} ]] || guest+=("$package":{verbs,ucx}_rails)
readonly full=(--test_env=WEFT_TEST_SCALE=full '--test_filter=-Churn.*:Model.*')
log=$(mktemp --tmpdir weft-soak.XXXXXX)
trap 'rm -f "$log"' EXIT

# One at a time unless a part says otherwise, so that each has the machine.
run() {
  "$root/tools/dev/test.sh" --nocache_test_results --local_test_jobs=1 --test_output=all --noshow_progress \
    --test_timeout=$((60 * minutes + 7200)) "$@" | tee -a "$log"
}

failed=()
for part in "${parts[@]}"; do
  say "soak: $part"
  # Churn has fourteen runs, as four configurations have two paths, and the model fourteen.
  case $part in
    churn)
      run '--test_filter=Churn.*' --test_env=WEFT_CHURN_SECONDS=$((minutes * 36 / 14)) "${host[@]}" "${guest[@]}"
      ;;
    model)
      run '--test_filter=Model.*' --test_env=WEFT_MODEL_SECONDS=$((minutes * 24 / 14)) "${host[@]}" "${guest[@]}" "${fake[@]}"
      ;;
    counts) run --local_test_jobs=2 "${full[@]}" "${host[@]}" "${fake[@]}" ;;
    guest) run "${full[@]}" "${guest[@]}" //examples:programs_guest_test ;;
    device)
      run --test_env=WEFT_TEST_MIXES=all --test_env=WEFT_MODEL_SECONDS=20 \
        "$package":cuda_{staged,shared,ucx,rails,unordered,verbs,verbs_rails,peermem,ucx_rdma}
      ;;
    wire) WEFT_RDMA_ADDRESS="" run //testing/network:{verbs,ucx_rdma,ucx_tcp,libfabric_verbs,tcp,{verbs,ucx}_{rails,flat}} ;;
    libfabric) WEFT_RDMA_ADDRESS="" run "$package":libfabric_{verbs,rails,efa,efa_rails} "$package:cuda_efa" ;;
    asan) run --config=asan --libfabric=2.6 "${host[@]}" "$package:verbs" ;;
    tsan) run --config=tsan "$package:tsan" ;;
  esac || failed+=("$part")
done

awk -v minutes=$((SECONDS / 60)) '
  match($0, /^[0-9]+ operations, /) { operations += $1; if ($4 == "peer") kills += $3 }
  match($0, /^[0-9]+ timeouts, /) { timeouts += $1; revocations += $3 }
  END {
    printf "%d minutes, %.0f peer kills, %.0f timeouts, %.0f revocations, %.0f operations\n",
      minutes, kills, timeouts, revocations, operations
  }' "$log"
((${#failed[@]} == 0)) || die "soak failed: ${failed[*]}"
