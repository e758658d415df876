// Paths between ports, for links that come up without a connection manager.

#ifndef WEFT_VERBS_ROUTE_H_
#define WEFT_VERBS_ROUTE_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/ports.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {

struct GidChoice {
  const Device* port;
  const Gid* gid;
};

// The allowed GID that a peer is most likely to reach. Among equals, the
// fastest port's. A specific `local` address, which is on `local_interface`,
// narrows the choice.
absl::StatusOr<GidChoice> ChooseGid(std::span<const Device> ports,
                                    const TransportOptions& options,
                                    const backend::SocketAddress& local,
                                    const std::string& local_interface);

Gid GidOf(int index, const internal::GidBytes& bytes, GidType type,
          std::string interface);
PortAddress AddressOf(const Gid& gid, const ibv_port_attr& port);
// "10.0.0.2", "fd00::2" or "LID 7".
std::string AddressName(const PortAddress& address);

// FailedPrecondition if the two addresses cannot reach each other.
absl::StatusOr<ibv_ah_attr> PathBetween(const PortAddress& local, uint8_t port,
                                        uint8_t gid_index,
                                        const PortAddress& remote);

// DSCP 26, open to congestion marks. Fabrics that are set up for RoCE commonly
// make that class lossless, and UCX uses it too. InfiniBand's default is 0.
inline constexpr uint8_t kDefaultRoceTrafficClass = 106;

// Marks the packets on `path`. Without a global header, InfiniBand has only the
// service level, which takes the class's three priority bits.
void SetTrafficClass(ibv_ah_attr& path, uint8_t traffic_class);

}  // namespace weft::verbs

#endif  // WEFT_VERBS_ROUTE_H_
