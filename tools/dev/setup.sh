# shellcheck shell=bash
# Installs what the developer commands need. Each of them sources this file.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/weft

say() { echo "dev: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# Installs those of the named Debian packages that are missing. Where it cannot,
# it names them and carries on: the user may have them from somewhere else.
need_packages() {
  command -v dpkg-query >/dev/null || return 0
  local installed package missing=() as_root=()
  installed=$(dpkg-query --show --showformat='${Package} ${db:Status-Status}\n' "$@" 2>/dev/null || true)
  for package; do
    grep -qxF "$package installed" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    as_root=(sudo)
    [[ -t 0 ]] || as_root+=(--non-interactive)
    say "these packages are missing: ${missing[*]}"
    if ! "${as_root[@]}" true 2>/dev/null; then
      say "to install them, run as root: apt-get install ${missing[*]}"
      return 0
    fi
  fi
  say "installing ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  "${apt[@]}" update >&2 || say "could not refresh the package lists; trying the old ones"
  "${apt[@]}" install --no-install-recommends "${missing[@]}" </dev/null >/dev/null ||
    die "could not install ${missing[*]}"
}

need_build_packages() {
  need_packages g++ pkgconf libabsl-dev libgmock-dev libgtest-dev libucx-dev \
    libibverbs-dev librdmacm-dev libfabric-dev ibverbs-providers iproute2 \
    libasio-dev libtensorpipe-dev openmpi-bin mpich python3
}

need_guest_packages() {
  need_packages qemu-system-x86 busybox-static kmod binutils xz-utils zstd iproute2 \
    ibverbs-providers ibverbs-utils rdmacm-utils
}

# Prints the name of a program that can install from conda-forge, if there is one.
conda_client() { command -v micromamba || command -v mamba || command -v conda; }

# need_conda_package NAME VERSION [FINISH [PACKAGES]]: installs it, with the other
# PACKAGES, in $cache/NAME-VERSION, and calls the function FINISH with that prefix.
need_conda_package() {
  local prefix=$cache/$1-$2 client
  [[ -e $prefix/.complete ]] && return
  client=$(conda_client) || die "$1 is missing: put version $2 on PATH, or install micromamba"
  mkdir -p "$cache"
  (
    flock 9
    [[ -e $prefix/.complete ]] && exit
    say "installing $1 $2 from conda-forge in $prefix"
    rm -rf "$prefix"
    "$client" create --quiet --yes --prefix "$prefix" --override-channels \
      --channel conda-forge "$1=$2" "${@:4}" </dev/null >&2 || die "could not install $1 $2"
    "${3:-true}" "$prefix"
    touch "$prefix/.complete"
  ) 9>"$prefix.lock"
}

# Bazel calls its installation corrupt unless the files are dated in the future,
# and the date that conda-forge gives them expires.
postdate_bazel() { find "$1/share/bazel/install" -type f -exec touch -d '+10 years' {} +; }

# Sets `cuda_include` to the directory of cuda.h, or to nothing if Bazel is to look
# for a toolkit. The package holds only headers, and is 400 kB without its needs.
need_cuda_header() {
  local name=cuda-cudart-dev_linux-64 version=12.9.79
  cuda_include=${WEFT_CUDA_INCLUDE:-}
  if [[ $cuda_include ]]; then
    return
  elif [[ -e $cache/$name-$version/.complete ]] || conda_client >/dev/null; then
    need_conda_package "$name" "$version" true --no-deps
    cuda_include=$cache/$name-$version/targets/x86_64-linux/include
  elif [[ ! -e /usr/local/cuda/include/cuda.h && ! -e /usr/include/cuda.h ]]; then
    say "leaving out //cuda: install micromamba, or name the directory of cuda.h in WEFT_CUDA_INCLUDE"
  fi
}

# Takes promtool out of Debian's package, since installing that would start a
# server. It needs no root: if the system's lists will not do, it fetches its own.
unpack_promtool() (
  scratch=$(mktemp --directory --tmpdir="$cache") && cd "$scratch" || exit
  trap 'rm -rf "$scratch"' EXIT
  apt=(apt-get -qq -o Acquire::Retries=0)
  if ! "${apt[@]}" download prometheus; then
    apt+=(-o "Dir::State::Lists=$scratch" -o "Dir::Cache=$scratch")
    mkdir partial && "${apt[@]}" update && "${apt[@]}" download prometheus
  fi
  dpkg-deb --extract prometheus_*.deb . && mv usr/bin/promtool "$cache"
)

# Sets `promtool` to the path of that program, or to nothing. One test needs it.
need_promtool() {
  promtool=$(PATH=$cache:$PATH command -v promtool) && return
  mkdir -p "$cache"
  say "installing promtool in $cache"
  if unpack_promtool &>/dev/null; then
    promtool=$cache/promtool
  else
    say "could not install promtool; put it on PATH for //transport:stats_test"
  fi
}

# Sets the array `bazel` to a command that runs Bazel offline.
need_bazel() {
  local version rc
  version=$(<"$root/.bazelversion")
  local prefix=$cache/bazel-$version

  need_build_packages
  need_cuda_header
  need_promtool
  if [[ $(cd "$root" && bazel --version 2>/dev/null) == "bazel ${version%%.*}."* ]]; then
    bazel=(bazel)
  elif [[ -e $prefix/.complete ]] || conda_client >/dev/null; then
    need_conda_package bazel "$version" postdate_bazel
    # The package's `bazel` wrapper breaks quoting, and its helper programs work
    # only in the install base that it ships.
    local install_base=("$prefix"/share/bazel/install/*/)
    bazel=(env "JAVA_HOME=$prefix/lib/jvm" "$prefix/bin/bazel-real" "--install_base=${install_base[0]%/}")
  elif command -v bazelisk >/dev/null; then
    bazel=(env "USE_BAZEL_VERSION=$version" bazelisk)
  else
    die "Bazel is missing: put Bazel $version, micromamba or Bazelisk on PATH"
  fi

  # The flags go in a file, where `common` gives each to the commands that take it.
  mkdir -p "$cache"
  rc=$cache/offline-$(cksum <<<"$root ${WEFT_DISK_CACHE:-}" | cut -d' ' -f1).bazelrc
  offline_flags >"$rc.$$"
  mv "$rc.$$" "$rc"
  # Under this root, Bazel gives each workspace directory its own output base.
  bazel+=("--output_user_root=$cache/output" "--bazelrc=$rc")
}

# show_progress NAME: turns Bazel's messages into one line, which on a terminal
# counts the steps and is then erased.
show_progress() {
  local line
  if [[ -t 2 ]]; then printf 'dev: building %s' "$1" >&2; else say "building $1"; fi
  while IFS= read -r line; do
    if [[ $line == "Another command"* ]]; then
      printf '\n%s\n' "$line" >&2
    elif [[ -t 2 && $line =~ ^\[[0-9,]+\ /\ [0-9,]+\] ]]; then
      printf '\r\e[Kdev: building %s %s' "$1" "${BASH_REMATCH[0]}" >&2
    fi
  done
  [[ ! -t 2 ]] || printf '\r\e[K' >&2
}

# build_program PACKAGE/NAME: builds it, and prints its path. Bazel's messages
# are shown only if it fails.
build_program() (
  set -e
  cd "$root"
  need_bazel
  log=$(mktemp --tmpdir weft-build.XXXXXX)
  trap 'rm -f "$log"' EXIT
  if ! "${bazel[@]}" build --curses=no --color=no "//${1%/*}:${1##*/}" 2>&1 | tee "$log" | show_progress "$1"; then
    grep -vE '^(\[[0-9,]+ / |Analyzing:|Loading:|Computing |INFO:)' "$log" >&2 || true
    die "could not build $1"
  fi
  echo "$("${bazel[@]}" info bazel-bin)/$1"
)

# use_ucx VERSION: makes Weft load that UCX, from conda-forge.
use_ucx() {
  [[ $1 =~ ^[0-9]+\.[0-9]+(\.[0-9]+)?$ ]] || die "--ucx takes a version, such as 1.22"
  need_conda_package ucx "$1"
  export WEFT_UCX_LIBRARY=$cache/ucx-$1/lib/libucp.so.0
}

# use_libfabric VERSION: makes Weft load that libfabric, from conda-forge.
use_libfabric() {
  [[ $1 =~ ^[0-9]+\.[0-9]+(\.[0-9]+)?$ ]] || die "--libfabric takes a version, such as 2.6"
  need_conda_package libfabric "$1"
  export WEFT_LIBFABRIC_LIBRARY=$cache/libfabric-$1/lib/libfabric.so.1
}

# wants_verbs FLAGS
wants_verbs() { [[ " $* " == *" --backend"[=\ ]"verbs "* ]]; }

# These repeat .bazelrc, so that they also reach workspaces other than Weft's.
offline_flags() {
  local name
  echo "common --noenable_bzlmod"
  for name in rules_cc rules_java_builtin; do
    echo "common '--override_repository=$name=$root/bazel/offline/$name'"
  done
  [[ -z $cuda_include ]] || echo "common '--repo_env=WEFT_CUDA_INCLUDE=$cuda_include'"
  [[ -z $promtool ]] || echo "common '--test_env=WEFT_PROMTOOL=$promtool'"
  if [[ -n ${WEFT_DISK_CACHE:-} ]]; then
    echo "common '--disk_cache=$(realpath -m "$WEFT_DISK_CACHE")'"
  fi
}

# linter_path NAME VERSION: prints the path of that program, from conda-forge.
linter_path() {
  # Versions differ in their warnings, so another is only the last resort.
  if [[ ! -e $cache/$1-$2/.complete ]] && ! conda_client >/dev/null; then
    command -v "$1" && return
  fi
  need_conda_package "$1" "$2" && echo "$cache/$1-$2/bin/$1"
}

# Each sets the variable of its program's name.
# shellcheck disable=SC2034 # The caller reads it.
need_buildifier() { buildifier=$(linter_path buildifier 8.5.1); }
# shellcheck disable=SC2034 # The caller reads it.
need_ruff() { ruff=$(linter_path ruff 0.16.9); }

# Sets the array `clang_tools` to clang-tidy and the compiler of its version. From
# version 22, it spends no time on matching the system's headers.
# shellcheck disable=SC2034 # The caller reads it.
need_clang_tidy() {
  local version=22.1.0
  if [[ -e $cache/clang-tools-$version/.complete ]] || conda_client >/dev/null; then
    need_conda_package clang-tools "$version" true "clang-22=$version"
    clang_tools=("$cache/clang-tools-$version"/bin/{clang-tidy,clang-22})
  else
    need_packages clang-tidy-19 clang-19
    clang_tools=(clang-tidy-19 clang-19)
  fi
}
