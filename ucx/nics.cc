#include "weft/ucx/nics.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_split.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/ucx/config.h"

namespace weft::ucx {
namespace {

using Names = std::vector<std::string>;

// What UCX has kept, after the environment and ucx.config have had their say.
Names NetDevices(const Context& context) {
  return absl::StrSplit(context.lanes().devices, ',', absl::SkipEmpty());
}

bool IsPort(const std::string& net_device) {
  return net_device.find(':') != std::string::npos;
}

bool Carries(const internal::RdmaPort& port, const std::string& interface) {
  return std::ranges::count(port.device.interfaces, interface) > 0;
}

absl::StatusOr<std::vector<internal::RdmaPort>> UsablePorts(
    const Context& whole) {
  const TransportOptions& options = whole.options();
  if (whole.ports().empty() ||
      (whole.lanes().any_rdma && UsesAllDevices(options, whole.host()))) {
    return std::vector<internal::RdmaPort>();
  }
  const auto addresses = internal::ListInterfaceAddresses();
  if (!addresses.ok()) return addresses.status();
  const Names kept = NetDevices(whole);
  std::vector<internal::RdmaPort> ports =
      internal::FindRdmaPorts(whole.ports(), options, *addresses);
  std::erase_if(ports, [&](const internal::RdmaPort& port) {
    return !whole.host().has_rdma_cm ||
           std::ranges::count(kept, port.description.name) == 0;
  });
  if (ports.empty() && options.rdma.gid_index.has_value()) {
    return absl::UnavailableError(
        "no port can use rdma.gid_index: UCX connects through rdma_cm, which "
        "takes only the RoCE v2 entry of an address that is not link-local, "
        "or entry 0 on InfiniBand");
  }
  if (ports.empty() && options.rdma.partition_key.has_value()) {
    return absl::UnavailableError(
        "no port can use rdma.partition_key: UCX needs an InfiniBand port "
        "with an IP address for that");
  }
  return ports;
}

}  // namespace

absl::StatusOr<Nics> Nics::Open(const TransportOptions& options) {
  absl::StatusOr<std::unique_ptr<Context>> whole = Context::Create(options);
  if (!whole.ok()) return whole.status();
  absl::StatusOr<std::vector<internal::RdmaPort>> ports = UsablePorts(**whole);
  if (!ports.ok()) return ports.status();
  Nics nics;
  if (ports->empty() ||
      std::ranges::count_if(NetDevices(**whole), IsPort) == 1) {
    nics.contexts_.push_back(*std::move(whole));
    nics.ports_ = *std::move(ports);
  } else if (absl::Status status = nics.Divide(**whole, *ports); !status.ok()) {
    return status;
  }
  return nics;
}

absl::Status Nics::Divide(const Context& whole,
                          std::span<const internal::RdmaPort> ports) {
  const Names all = NetDevices(whole);
  Names tried;
  absl::Status failure;
  for (const internal::RdmaPort& leader : ports) {
    const std::string& name = leader.device.name;
    if (std::ranges::count(tried, name) > 0) continue;
    tried.push_back(name);

    std::vector<Device> own;
    Names net_devices;
    for (const internal::RdmaPort& port : ports) {
      if (port.device.name != name) continue;
      own.push_back(port.device);
      net_devices.push_back(port.description.name);
    }
    // UCX's TCP goes with the port that has its interface.
    for (const std::string& interface : all) {
      const auto owner = std::ranges::find_if(
          ports, [&](const auto& port) { return Carries(port, interface); });
      if (owner != ports.end() ? owner->device.name == name
                               : contexts_.empty() && !IsPort(interface)) {
        net_devices.push_back(interface);
      }
    }
    auto part = whole.Part(static_cast<uint8_t>(size()), std::move(own),
                           std::move(net_devices), ports.size() > 1);
    if (part.ok()) {
      contexts_.push_back(*std::move(part));
      continue;
    }
    failure.Update(part.status());
    whole.WarnLeftOut(name, part.status());
  }
  for (const internal::RdmaPort& port : ports) {
    for (const auto& context : contexts_) {
      if (context->ports()[0].name != port.device.name) continue;
      ports_.emplace_back(port).description.device = context->device();
    }
  }
  return contexts_.empty() ? failure : absl::OkStatus();
}

bool Nics::Removed(size_t device) const {
  return std::ranges::any_of(ports_, [&](const internal::RdmaPort& port) {
    return port.description.device == device && port.presence.Removed();
  });
}

std::optional<size_t> Nics::PortAt(
    const backend::SocketAddress& address) const {
  if (ports_.empty()) return std::nullopt;
  auto found = std::ranges::find(ports_, address.host(), [](const auto& port) {
    return port.own.address.host();
  });
  if (found == ports_.end()) {
    const std::string interface = internal::InterfaceWith(address);
    found = std::ranges::find_if(
        ports_, [&](const auto& port) { return Carries(port, interface); });
  }
  if (found == ports_.end()) return std::nullopt;
  return found - ports_.begin();
}

}  // namespace weft::ucx
