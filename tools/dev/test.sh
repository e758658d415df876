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
need_guest_packages
[[ $(pwd -P)/ == "$root"/* ]] || cd "$root"
everything=0
[[ ${1:-} != --with-consumers ]] || { everything=1 && shift; }
names_a_target "$@" || set -- "$@" //...

events=$(mktemp --tmpdir weft-test-events.XXXXXX)
consumers=()
trap 'rm -f "$events" "${consumers[@]}"' EXIT
status=0
"${bazel[@]}" test --keep_going "--build_event_json_file=$events" "$@" || status=$?
if ((everything)); then
  consumers=("$(mktemp --tmpdir weft-test-consumers.XXXXXX)")
  # The count reports a failure, and a result that is missing.
  "$root/tools/dev/consumers.sh" "--results=${consumers[0]}" || true
fi
python3 "$root/tools/dev/count_tests.py" "$events" "$status" "${consumers[@]}"
