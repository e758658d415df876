// RDMA ports as the ends of rails: their addresses, subnets and bonds.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_PORTS_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_PORTS_H_

#include <array>
#include <cstdint>
#include <filesystem>
#include <span>

#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

// The rest of an InfiniBand partition key tells full members from limited ones.
inline constexpr int kPartitionBits = 0x7fff;

using GidBytes = std::array<uint8_t, 16>;

GidBytes BytesOf(const Gid& gid);
// IPv4 is mapped, and IPv6 has no scope.
GidBytes BytesOf(const backend::SocketAddress& address);
// The length of its prefix in that form.
uint8_t PrefixOf(const InterfaceAddress& own);

backend::Port::Kind KindOf(GidType type, const GidBytes& gid);

// The lower, the more likely a peer is to reach it: InfiniBand, RoCE v2 on
// IPv4, on IPv6, on a link-local address, then RoCE v1.
int Rank(const Gid& gid);
// Whether `options` allow its interface and its index.
bool Allows(const TransportOptions& options, const Gid& gid);
// The first of the best that they allow. Null if they allow none.
const Gid* BestGid(const Device& device, const TransportOptions& options);

// Describes `device` by that GID. `addresses` are the host's, and `root` stands
// for /sys. Port::device is left to the caller.
backend::Port DescribePort(const Device& device,
                           const TransportOptions& options,
                           std::span<const InterfaceAddress> addresses,
                           const std::filesystem::path& root = "/sys");

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_PORTS_H_
