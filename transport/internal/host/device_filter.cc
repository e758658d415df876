#include "weft/transport/internal/host/device_filter.h"

#include <algorithm>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/sysfs.h"

namespace weft::internal {
namespace {

std::string Listed(const std::vector<std::string>& names) {
  return absl::CHexEscape(absl::StrJoin(names, ", "));
}

const char* Name(LinkLayer layer) {
  return layer == LinkLayer::kInfiniBand ? "InfiniBand" : "Ethernet";
}

// Empty if the port matches.
std::string Objection(const Device& device, const DeviceFilter& filter,
                      const std::vector<std::string>& interfaces,
                      const std::filesystem::path& root, PortUse use) {
  const auto is_its_name = [&](const std::string& name) {
    return absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(name),
                                  device.name);
  };
  if (!filter.names.empty() &&
      std::ranges::none_of(filter.names, is_its_name)) {
    return "is not among the names " + Listed(filter.names);
  }
  if (filter.port && *filter.port != device.port) {
    return absl::StrCat("is not port ", *filter.port);
  }
  if (filter.names.empty() && ManagesNvSwitch(root, device)) {
    return "only manages this host's NVSwitches";
  }
  if (use == PortUse::kQueuePairs && IsEfa(root, device)) {
    return "is an EFA device, which only the libfabric backend can use";
  }
  if (device.state == PortState::kDown) return "is down";
  if (device.state != PortState::kActive) {
    return "is not active yet (is a subnet manager running?)";
  }
  if (filter.link_layer && *filter.link_layer != device.link_layer) {
    return absl::StrCat("is ", Name(device.link_layer), ", not ",
                        Name(*filter.link_layer));
  }
  if (device.gbps < filter.min_gbps) {
    return absl::StrCat("runs at ", device.gbps, " Gb/s, below ",
                        filter.min_gbps);
  }
  if (filter.numa_node && *filter.numa_node != device.numa_node) {
    return absl::StrCat("is not on NUMA node ", *filter.numa_node);
  }
  if (!interfaces.empty() &&
      std::ranges::find_first_of(interfaces, device.interfaces) ==
          interfaces.end()) {
    return "carries none of the interfaces " + Listed(interfaces);
  }
  if (device.gids.empty()) {
    return "has no GID (is its interface in another network namespace?)";
  }
  return "";
}

}  // namespace

absl::StatusOr<std::vector<Device>> FilterDevices(
    std::vector<Device> devices, const DeviceFilter& filter,
    const std::vector<std::string>& interfaces,
    const std::filesystem::path& root, PortUse use) {
  if (devices.empty()) {
    return absl::UnavailableError("this host has no RDMA device");
  }
  std::vector<Device> matches;
  std::vector<std::string> reasons;
  for (Device& device : devices) {
    const std::string objection =
        Objection(device, filter, interfaces, root, use);
    if (objection.empty()) {
      matches.push_back(std::move(device));
    } else {
      reasons.push_back(
          absl::StrCat(device.name, ":", device.port, " ", objection));
    }
  }
  if (!matches.empty()) return matches;
  return absl::UnavailableError("no RDMA device matches: " +
                                absl::StrJoin(reasons, "; "));
}

}  // namespace weft::internal
