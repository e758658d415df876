// RDMA ports as the kernel's files describe them. This takes no vendor library,
// so it serves every backend.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_SYSFS_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_SYSFS_H_

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "weft/transport/device.h"

namespace weft::internal {

// The ports under `root`, which stands for /sys, by name and number. Where
// `query_mtu` gives 0, the MTU is derived from the port's Ethernet interface.
std::vector<Device> ReadDevices(
    const std::filesystem::path& root,
    absl::FunctionRef<int(const Device&)> query_mtu);

// Where a PCI function sits, as Device says it of a NIC.
struct PciPlace {
  std::string path;
  int numa_node = -1;
};
// `address` is as in "0000:3b:00.0". The result is empty for an unknown one.
PciPlace ReadPciPlace(const std::filesystem::path& root,
                      const std::string& address);

// The largest RDMA MTU that fits a frame of the port's Ethernet interface, as
// the kernel chooses it. 0 if the port has none.
int RoceMtu(const std::filesystem::path& root, const Device& device);

// How many members of a bond carry traffic at once, also under a VLAN. 0 if
// `interface` is none.
size_t BondMembers(const std::filesystem::path& root,
                   const std::string& interface);

// Whether the port leads only to this host's own NVSwitches, as four do on an
// HGX B200 or B300. They look like active InfiniBand ports.
bool ManagesNvSwitch(const std::filesystem::path& root, const Device& device);

// Whether it is AWS's EFA. That looks like an active port, but has none of the
// reliable queue pairs that verbs and UCX use.
bool IsEfa(const std::filesystem::path& root, const Device& device);

// Whether the host has a NIC of HPE's Slingshot, which is not among its ports.
bool HasSlingshot(const std::filesystem::path& root);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_SYSFS_H_
