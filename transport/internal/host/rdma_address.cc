#include "weft/transport/internal/host/rdma_address.h"

#include <sys/socket.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/host/interfaces.h"

namespace weft::internal {

absl::StatusOr<RdmaAddress> ChooseRdmaAddress(
    const std::vector<Device>& ports,
    const std::vector<std::string>& interfaces,
    const backend::SocketAddress& wish) {
  const auto all = ListInterfaceAddresses();
  if (!all.ok()) return all.status();
  std::optional<RdmaAddress> best;
  for (const InterfaceAddress& own : *all) {
    const auto port = std::ranges::find_if(ports, [&](const Device& one) {
      return std::ranges::count(one.interfaces, own.interface) > 0;
    });
    if (!own.up || port == ports.end() || !Allows(interfaces, own.interface) ||
        HasScope(own.address)) {
      continue;
    }
    const RdmaAddress candidate = {&*port, own.address};
    if (own.address.host() == wish.host()) return candidate;
    if (!best || (best->address.family() != AF_INET &&
                  own.address.family() == AF_INET)) {
      best = candidate;
    }
  }
  if (best) return *best;
  return absl::UnavailableError("no allowed RDMA port has an IP address");
}

}  // namespace weft::internal
