// The RDMA devices of this host, and how to choose among them.
//
//   TransportOptions options;
//   options.devices.link_layer = LinkLayer::kInfiniBand;
//   options.devices.min_gbps = 100;

#ifndef WEFT_TRANSPORT_DEVICE_H_
#define WEFT_TRANSPORT_DEVICE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

enum class LinkLayer { kInfiniBand, kEthernet };
enum class PortState { kDown, kInit, kArmed, kActive };
enum class GidType { kInfiniBand, kRoceV1, kRoceV2 };

struct Gid {
  int index = 0;
  std::string address;  // As an IPv6 address: "::ffff:10.0.0.1".
  GidType type = GidType::kInfiniBand;
  std::string interface;  // Empty on InfiniBand.
};

// One port of one device.
struct Device {
  std::string name;  // "mlx5_0"
  int port = 1;
  PortState state = PortState::kDown;
  LinkLayer link_layer = LinkLayer::kEthernet;
  double gbps = 0;
  int mtu = 0;         // In bytes; 0 if unknown.
  int numa_node = -1;  // -1 if unknown.
  std::vector<Gid> gids;
  std::vector<std::string> interfaces;  // The network interfaces on this port.
  // From the root complex down: "pci0000:00/0000:00:01.0/0000:01:00.0". Empty
  // for a device that is made in software.
  std::string pci_path = {};
};

// A port matches if it is active and meets every condition that is set.
struct DeviceFilter {
  std::vector<std::string> names = {};  // Any of these.
  std::optional<int> port = {};
  std::optional<LinkLayer> link_layer = {};
  double min_gbps = 0;
  std::optional<int> numa_node = {};

  // Whether no condition is set.
  bool empty() const {
    return names.empty() && !port && !link_layer && min_gbps == 0 && !numa_node;
  }
  bool operator==(const DeviceFilter&) const = default;
};

// Every port, active or not. Empty on a host without RDMA. Thread-safe.
std::vector<Device> ListDevices();

// The ports that match, and that carry one of `interfaces` unless that is
// empty. Unavailable, saying why each port was passed over, if none does.
absl::StatusOr<std::vector<Device>> FindDevices(
    const DeviceFilter& filter,
    const std::vector<std::string>& interfaces = {});

}  // namespace weft

#endif  // WEFT_TRANSPORT_DEVICE_H_
