#!/usr/bin/env bash
# ./dev package: writes a release archive, and prints its SHA-256 and its path.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

[[ $# -le 1 && ${1:-} != -* ]] || die "usage: ./dev package [DIRECTORY]"
name=weft-$(sed -n 's/^    version = "\(.*\)",$/\1/p' "$root/MODULE.bazel")
archive=$(realpath -m -- "${1:-$cache/release}")/$name.tar.gz
cd "$root"
git=(git -c "safe.directory=$root")
changes=$("${git[@]}" status --porcelain) || die "$root must be a Git checkout"
[[ -z $changes ]] || say "the archive holds changes that are not committed"

# An earlier archive may lie in the checkout, and a tracked file may be deleted.
list_files() {
  local path
  "${git[@]}" ls-files -z --cached --others --exclude-standard | LC_ALL=C sort -zu |
    while IFS= read -r -d '' path; do
      [[ ! -e $path || $path == *"$name".tar.gz* ]] || printf '%s\0' "$path"
    done
}

# Only names, contents and the executable bit reach the archive.
mkdir -p "$(dirname "$archive")"
list_files | tar --create --format=gnu --null --files-from=- --transform="s,^,$name/,S" --hard-dereference \
  --mtime=@946684800 --owner=0 --group=0 --numeric-owner --mode=u+w,go=u,go-w,a-s |
  gzip --no-name -9 >"$archive"
sha256sum "$archive"
