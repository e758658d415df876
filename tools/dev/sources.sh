# shellcheck shell=bash
# Chooses the files that `./dev lint` and `./dev format` work on.

source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

# select_sources [PATHS]: sorts the files under PATHS (default: all that Git does
# not ignore) into cc_files, bazel_files, shell_files and python_files, and enters
# the root.
select_sources() {
  local path paths=()
  for path; do
    [[ -e $path ]] || die "there is no file $path"
    path=$(realpath --relative-base="$root" -- "$path")
    [[ $path != /* ]] || die "$path is outside $root"
    paths+=("$path")
  done
  cd "$root" || exit

  cc_files=() bazel_files=() shell_files=() python_files=()
  while IFS= read -r -d '' path; do
    [[ -f $path ]] || continue
    case /$path in
      *.cc | *.h) cc_files+=("$path") ;;
      *.bzl | *.bazel | */BUILD | */WORKSPACE) bazel_files+=("$path") ;;
      *.sh | /dev | /.ci/run) shell_files+=("$path") ;;
      *.py | *.pyi) python_files+=("$path") ;;
    esac
  done < <(git -c "safe.directory=$root" ls-files -z --cached --others --exclude-standard -- "${paths[@]}")
  wait $! || die "could not list the files: $root must be a Git checkout"
}
