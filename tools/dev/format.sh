#!/usr/bin/env bash
# ./dev format: reformats C++, Bazel and Python files in place.
set -euo pipefail
source "$(dirname "$0")/sources.sh"

select_sources "$@"
if ((${#cc_files[@]})); then
  need_packages clang-format-19
  clang-format-19 -i "${cc_files[@]}"
fi
if ((${#bazel_files[@]})); then
  need_buildifier
  "$buildifier" -lint=fix "${bazel_files[@]}"
fi
if ((${#python_files[@]})); then
  need_ruff
  "$ruff" format --quiet "${python_files[@]}"
fi
