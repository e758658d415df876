# shellcheck shell=bash
# What the tests that are scripts assert with.

# expect REGEX COMMAND [ARGS]: it succeeds, and its output matches.
expect() {
  local output status=0
  output=$("${@:2}" 2>&1) || status=$?
  echo "$output"
  ((status == 0)) && [[ $output =~ $1 ]] && return
  echo "FAILED with status $status, expecting '$1': ${*:2}" >&2
  exit 1
}
