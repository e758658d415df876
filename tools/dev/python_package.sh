# shellcheck shell=bash
# Builds the Python package for the commands that need it.

source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

# Sets `python` to an interpreter that has PyTorch, pytest and what builds a wheel.
need_python() {
  local version=2.13.0
  need_conda_package pytorch-cpu "$version" true python=3.11 nanobind=2.12 \
    scikit-build-core=1.1 ninja numpy pip pytest
  python=$cache/pytorch-cpu-$version/bin/python
}

# Builds the working tree into a wheel in `python_work`, whose build/ is kept for
# the next time, and installs that in `python_site`.
build_python_package() {
  need_build_packages
  need_packages cmake
  need_cuda_header
  need_python
  python_work=$cache/python/$(cksum <<<"$root" | cut -d' ' -f1)
  python_site=$python_work/site
  mkdir -p "$python_work"
  say "building the Python package"
  local pip=("$python" -m pip --disable-pip-version-check --no-input)
  # It takes the system's Abseil, as Bazel does, and not the one that PyTorch brings.
  if ! (
    flock 9
    rm -rf "$python_work/dist" "$python_site"
    PATH=${python%/*}:$PATH WEFT_CUDA_INCLUDE=$cuda_include "${pip[@]}" wheel --verbose --no-index --no-build-isolation \
      "--wheel-dir=$python_work/dist" "-Cbuild-dir=$python_work/build" "-Ccmake.define.CMAKE_CXX_FLAGS=-Wall -Wextra -Werror" \
      "-Ccmake.define.absl_DIR=$(pkg-config --variable=libdir absl_status)/cmake/absl" "$root" &&
      "${pip[@]}" install --no-index "--target=$python_site" "$python_work"/dist/*.whl
  ) 9>"$python_work/lock" &>"$python_work/log"; then
    cat "$python_work/log" >&2
    die "could not build the Python package"
  fi
}
