#!/usr/bin/env bash
# ./dev python: builds the Python package, and tests it as installed.
set -euo pipefail
source "$(dirname "$0")/python_package.sh"

build_python_package
cd "$root"
export PYTHONPATH=$python_site PYTHONDONTWRITEBYTECODE=1

# For the benchmark.
[[ ${1:-} != --command ]] || exec printf '%s\n' env "PYTHONPATH=$python_site" "$python" -B

if [[ ${1:-} == --stubs ]]; then
  stub=$root/python/weft/_core.pyi
  "$python" -m nanobind.stubgen --quiet --module=weft._core --include-private "--output-file=$stub"
  need_ruff
  "$ruff" check --quiet --select=I,F401 --fix "$stub"
  exec "$ruff" format --quiet "$stub"
fi

if [[ ${1:-} == --rdma ]]; then
  # These need no PyTorch, which takes minutes in the guest.
  tests=$(echo python/tests/{endpoint,transfer,group}_test.py)
  need_guest_packages
  image=no-image
  [[ ${WEFT_RDMA_ADDRESS:-} ]] || image=$("$root/testing/guest/prepare.sh")
  exec "$root/testing/guest/with_rdma.sh" "$image" "$python" -m pytest -q --assert=plain -o "testpaths=$tests" "${@:2}"
fi

WEFT_CUDA_LIBRARY=${WEFT_CUDA_LIBRARY:-$(build_program testing/gpu/libcuda_stand_in.so)}
export WEFT_CUDA_LIBRARY
exec "$python" -m pytest -q "$@"
