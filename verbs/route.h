// Paths between ports, for links that come up without a connection manager.

#ifndef WEFT_VERBS_ROUTE_H_
#define WEFT_VERBS_ROUTE_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/device.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {

struct GidChoice {
  const Device* port;
  const Gid* gid;
};

// The GID that a peer is most likely to reach: InfiniBand, RoCE v2 on IPv4, on
// IPv6, on a link-local address, then RoCE v1. Among equals, the fastest port.
// A specific `local` address, which is on `local_interface`, narrows the
// choice.
absl::StatusOr<GidChoice> ChooseGid(std::span<const Device> ports,
                                    const std::vector<std::string>& interfaces,
                                    const backend::SocketAddress& local,
                                    const std::string& local_interface);

std::array<uint8_t, 16> GidBytes(const Gid& gid);
PortAddress AddressOf(const Gid& gid, const ibv_port_attr& port);
// "10.0.0.2", "fd00::2" or "LID 7".
std::string AddressName(const PortAddress& address);

// FailedPrecondition if the two addresses cannot reach each other.
absl::StatusOr<ibv_ah_attr> PathBetween(const PortAddress& local, uint8_t port,
                                        uint8_t gid_index,
                                        const PortAddress& remote);

// Marks the packets on `path`. Without a global header, InfiniBand has only the
// service level, which takes the class's three priority bits.
void SetTrafficClass(ibv_ah_attr& path, uint8_t traffic_class);

}  // namespace weft::verbs

#endif  // WEFT_VERBS_ROUTE_H_
