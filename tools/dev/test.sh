#!/usr/bin/env bash
# ./dev test: runs tests and counts their cases.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

# A word that follows a flag without `=` may be its value, as in `-c dbg`.
names_a_target() {
  local argument previous=
  for argument; do
    case $argument in
      -*) ;;
      //* | @* | :* | *...) return 0 ;;
      *) [[ $previous == -* && $previous != *=* && $previous != -- ]] || return 0 ;;
    esac
    previous=$argument
  done
  return 1
}

need_bazel
[[ $(pwd -P)/ == "$root"/* ]] || cd "$root"
quick=
for argument; do
  shift
  if [[ $argument == --quick ]]; then
    quick=yes
  elif [[ $argument == --ucx=* ]]; then
    use_ucx "${argument#*=}"
    set -- "$@" "--test_env=WEFT_UCX_LIBRARY=$WEFT_UCX_LIBRARY" "--test_env=WEFT_TEST_UCX=${argument#*=}"
  elif [[ $argument == --libfabric=* ]]; then
    use_libfabric "${argument#*=}"
    set -- "$@" "--test_env=WEFT_LIBFABRIC_LIBRARY=$WEFT_LIBFABRIC_LIBRARY"
  else
    set -- "$@" "$argument"
  fi
done
names_a_target "$@" || set -- "$@" //...
[[ $quick ]] || need_guest_packages
if [[ $quick ]]; then
  # These tests spend much of their time waiting, so they can share the cores.
  set -- --test_tag_filters=-guest,-program --build_tests_only '--jobs=HOST_CPUS*2' '--local_test_jobs=HOST_CPUS*2' "$@"
elif [[ ${WEFT_RDMA_ADDRESS-} ]]; then
  say "leaving out the tests between two guests, as WEFT_RDMA_ADDRESS is set"
  set -- --test_tag_filters=-two_guests "$@"
fi

events=$(mktemp --tmpdir weft-test-events.XXXXXX)
trap 'rm -f "$events"' EXIT
status=0
"${bazel[@]}" test --keep_going "--build_event_json_file=$events" "$@" || status=$?
python3 "$root/tools/dev/count_tests.py" "$events" "$status"
