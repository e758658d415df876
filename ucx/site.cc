#include "weft/ucx/site.h"

#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/internal/host/rdma_address.h"
#include "weft/transport/internal/host/sysfs.h"

namespace weft::ucx {
namespace {

constexpr char kThroughRdmaCm[] = "through rdma_cm";

}  // namespace

absl::StatusOr<backend::Site> SiteOnRdma(
    const backend::SocketAddress& wish, const std::vector<Device>& ports,
    const std::vector<std::string>& interfaces) {
  const auto own = internal::ChooseRdmaAddress(ports, interfaces, wish);
  if (!own.ok()) return own.status();
  // On RoCE, UCX gives both ends the dialler's MTU, so that must be the
  // smaller.
  const int mtu = internal::RoceMtu("/sys", *own->port);
  return backend::Site{own->address, static_cast<uint16_t>(mtu),
                       kThroughRdmaCm};
}

bool IsOnRdma(const backend::Site& site) {
  return site.method.starts_with(kThroughRdmaCm);
}

absl::StatusOr<backend::Site> SiteOnTcp(const backend::Meeting& meeting,
                                        const Host& host) {
  if (meeting.relayed) {
    return absl::UnavailableError(
        "a relay or NAT stands between the two sides, and UCX's own TCP needs "
        "connections of its own in both directions; use \"auto\" or \"tcp\"");
  }
  const auto all = internal::ListInterfaceAddresses();
  if (!all.ok()) return all.status();
  const std::string interface = internal::InterfaceWith(meeting.local);
  // UCX's TCP serves only an interface's first IPv4 address. Its listener
  // aborts (1.13) or corrupts the heap (1.22) on a caller over IPv6.
  for (const internal::InterfaceAddress& own : *all) {
    if (own.interface != interface || own.address.family() != AF_INET ||
        own.address.host().starts_with("169.254.")) {
      continue;
    }
    // A dialler that has rdma_cm would first wait for that to fail.
    return backend::Site{own.address,
                         static_cast<uint16_t>(host.has_rdma_cm ? 1 : 0),
                         "by UCX's own TCP"};
  }
  return absl::UnavailableError(
      "UCX's own TCP does not support IPv6, and " + interface +
      " has no IPv4 address; use \"auto\" or \"tcp\"");
}

}  // namespace weft::ucx
