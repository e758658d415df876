#!/usr/bin/env bash
# Prints the directory of a guest image that is ready for run.sh, making it in
# the user's cache the first time.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

here=$(dirname "$(realpath "$0")")
image=${XDG_CACHE_HOME:-$HOME/.cache}/weft/guest-$(cksum <"$here/build_image.sh" | cut -d' ' -f1)

for program in qemu-system-x86_64 busybox rdma depmod objcopy xz zstd apt-get; do
  if ! command -v "$program" >/dev/null; then
    echo "guest: $program is missing. The guest needs Debian 12 and:" \
      "apt install qemu-system-x86 busybox-static iproute2 kmod binutils xz-utils zstd" >&2
    exit 1
  fi
done

mkdir -p "$image"
exec 9>"$image/lock"
if ! flock --timeout 900 9; then
  echo "guest: another process has held $image/lock for 15 minutes" >&2
  exit 1
fi

if [[ ! -e $image/complete ]]; then
  "$here/build_image.sh" "$image"
  touch "$image/complete"
fi

# Under nested virtualisation /dev/kvm may open and then hang the guest, so only
# a boot shows that it works. The verdict holds until the host restarts.
boot_id=$(</proc/sys/kernel/random/boot_id)
if [[ $(cat "$image/probed" 2>/dev/null) != "$boot_id" ]]; then
  if WEFT_GUEST_ACCELERATOR=kvm WEFT_GUEST_TIMEOUT=10 "$here/run.sh" "$image" true &>/dev/null; then
    echo kvm >"$image/accelerator"
  else
    echo "guest: KVM does not work here; using emulation" >&2
    echo tcg >"$image/accelerator"
  fi
  echo "$boot_id" >"$image/probed"
fi

echo "$image"
