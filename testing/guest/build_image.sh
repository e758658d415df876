#!/usr/bin/env bash
# Usage: build_image.sh DIRECTORY
#
# Makes the guest's `vmlinux` and `base.cpio` in DIRECTORY from Debian's kernel
# package, which is unpacked but not installed. Needs no privileges.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

readonly kernel_package=linux-image-6.12-amd64
# rxe asks for crc32 by algorithm name, so it is not among its dependencies.
readonly modules=(9pnet_virtio 9p overlay dummy crc32_generic rdma_rxe rdma_ucm virtio_net sch_netem)

die() {
  echo "guest: $*" >&2
  exit 1
}

image=$(realpath "$1")
work=$(mktemp -d "$image/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

busybox=$(command -v busybox)
if ldd "$busybox" &>/dev/null; then
  die "$busybox is linked dynamically: install busybox-static"
fi

apt_options=(-o "APT::Sandbox::User=$(id -un)")
download_kernel() {
  local package
  package=$(apt-cache "${apt_options[@]}" depends "$kernel_package" | awk '$1 == "Depends:" { print $2 }')
  [[ $package ]] && apt-get -qq "${apt_options[@]}" download "$package" >&2
}

echo "guest: unpacking $kernel_package into $image" >&2
if ! download_kernel 2>/dev/null; then
  # The system's package lists are absent or stale, and only root may refresh them.
  mkdir -p lists/partial cache
  apt_options+=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache")
  apt-get -qq "${apt_options[@]}" update >&2 || true
  download_kernel || die "could not download $kernel_package, a package of Debian 12"
fi
dpkg-deb --extract ./*.deb package
release=$(basename package/lib/modules/*)

# Under emulation, a kernel that is already decompressed boots seconds sooner.
# The offsets are those of the x86 boot protocol's header.
vmlinuz=package/boot/vmlinuz-$release
field() { od --address-radix=n --skip-bytes="$1" --read-bytes="$2" --format="u$2" "$vmlinuz"; }
start=$((($(field 0x1f1 1) + 1) * 512 + $(field 0x248 4)))
length=$(($(field 0x24c 4) - 4)) # The payload ends with its decompressed size.
dd if="$vmlinuz" iflag=skip_bytes,count_bytes skip="$start" count="$length" bs=1M status=none |
  zstd --decompress --quiet >"$image/vmlinux"

mkdir -p root/{bin,modules}
cp "$busybox" root/bin/busybox
depmod --basedir package "$release"
modprobe --dirname package --set-version "$release" --config /dev/null --show-depends --all "${modules[@]}" |
  awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >load_order
while read -r module; do
  name=$(basename "$module" .xz)
  xz --decompress --stdout "$module" >"root/modules/$name"
  # Type information would make the kernel parse its own, which is slow.
  objcopy --remove-section=.BTF "root/modules/$name"
  echo "$name" >>root/modules/order
done <load_order
(cd root && find . | "$busybox" cpio -o -H newc -R 0:0) >"$image/base.cpio"
