#!/usr/bin/env bash
# ./dev lint: runs every linter, the quick ones first, and names those that fail.
set -euo pipefail
source "$(dirname "$0")/sources.sh"
source "$(dirname "$0")/python_package.sh"

failed=()

# check NAME COMMAND [ARGS]
check() {
  say "$1"
  "${@:2}" || failed+=("$1")
}

# Runs a Bazel query, which is silent unless it fails.
query() {
  "${bazel[@]}" "$@" 2>"$work/log" && return
  cat "$work/log" >&2
  return 1
}

check_includes() {
  query query --output=xml 'kind("cc_.* rule", //...)' >"$work/targets.xml" &&
    python3 tools/dev/check_includes.py "$work/targets.xml" "${cc_files[@]}"
}

# Tests need no annotations.
run_mypy() {
  local path sources=()
  for path in "${python_files[@]}"; do
    [[ $path == *_test.py || $path == python/tests/* ]] || sources+=("$path")
  done
  ((${#sources[@]} == 0)) || mypy "${sources[@]}"
}

run_clang_tidy() {
  local path python_headers=() files=("${cc_files[@]}")
  if [[ " ${cc_files[*]}" == *" python/"* ]]; then
    if conda_client >/dev/null; then
      need_python
      python_headers=("${python%/bin/*}"/{include/python3.11,lib/python3.11/site-packages/nanobind/include})
    else
      say "NOT RUN on python/, as there is no conda installer for nanobind"
      files=()
      for path in "${cc_files[@]}"; do [[ $path == python/* ]] || files+=("$path"); done
      ((${#files[@]})) || return 0
    fi
  fi
  query aquery --output=jsonproto --noinclude_artifacts 'mnemonic(CppCompile, //...)' >"$work/actions.json" &&
    query info output_base >"$work/output_base" &&
    python3 tools/dev/compile_commands.py "$work/actions.json" "$(<"$work/output_base")" "${python_headers[@]}" &&
    python3 -B tools/dev/tidy.py "${clang_tools[@]}" "$cache/tidy" "${files[@]}"
}

select_sources "$@"
work=$(mktemp -d --tmpdir weft-lint.XXXXXX)
trap 'rm -rf "$work"' EXIT

if ((${#shell_files[@]})); then
  need_packages shellcheck
  check shellcheck shellcheck --external-sources --source-path=SCRIPTDIR "${shell_files[@]}"
fi
if ((${#bazel_files[@]})); then
  need_buildifier
  check buildifier "$buildifier" -mode=check -lint=warn "${bazel_files[@]}"
fi
if ((${#python_files[@]})); then
  need_ruff
  need_packages python3 mypy
  check "ruff check" "$ruff" check --quiet "${python_files[@]}"
  check "ruff format" "$ruff" format --quiet --check "${python_files[@]}"
  check mypy run_mypy
fi
if ((${#cc_files[@]})); then
  need_packages clang-format-19
  need_clang_tidy
  need_bazel
  need_guest_packages # Analysing a guest test prepares the guest.
  check clang-format clang-format-19 --dry-run --Werror "${cc_files[@]}"
  check includes check_includes
  (($#)) || check "clang-tidy on planted faults" python3 -B tools/dev/tidy_test.py "${clang_tools[@]}"
  check clang-tidy run_clang_tidy
fi

((${#failed[@]} == 0)) || die "lint failed: ${failed[*]} (./dev format mends the layout)"
say "lint passed: ${#cc_files[@]} C++, ${#bazel_files[@]} Bazel, ${#python_files[@]} Python and ${#shell_files[@]} shell files"
