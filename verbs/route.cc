#include "weft/verbs/route.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

using backend::SocketAddress;

// The best first.
enum class Network { kInfiniBand, kIpv4, kIpv6, kLinkLocal, kRoceV1 };

Network NetworkOf(GidType type, const std::array<uint8_t, 16>& gid) {
  if (type == GidType::kInfiniBand) return Network::kInfiniBand;
  if (type == GidType::kRoceV1) return Network::kRoceV1;
  const auto ip = std::bit_cast<in6_addr>(gid);
  if (IN6_IS_ADDR_V4MAPPED(&ip)) return Network::kIpv4;
  return IN6_IS_ADDR_LINKLOCAL(&ip) ? Network::kLinkLocal : Network::kIpv6;
}

const char* NetworkName(const PortAddress& address) {
  switch (NetworkOf(address.type, address.gid)) {
    case Network::kInfiniBand:
      return "InfiniBand";
    case Network::kIpv4:
      return "RoCE v2 on IPv4";
    case Network::kIpv6:
    case Network::kLinkLocal:
      return "RoCE v2 on IPv6";
    case Network::kRoceV1:
      break;
  }
  return "RoCE v1";
}

// As a Gid spells it: IPv4 is mapped, and IPv6 has no scope.
std::string AsGid(const SocketAddress& address) {
  const std::string host = address.host();
  return address.family() == AF_INET ? "::ffff:" + host
                                     : host.substr(0, host.find('%'));
}

}  // namespace

absl::StatusOr<GidChoice> ChooseGid(std::span<const Device> ports,
                                    const std::vector<std::string>& interfaces,
                                    const SocketAddress& local,
                                    const std::string& local_interface) {
  const bool narrowed = local.family() != AF_UNSPEC && !local.is_wildcard();
  const auto eligible = [&](const Device& port, const Gid& gid) {
    if (gid.type == GidType::kInfiniBand) {
      return !narrowed ||
             std::ranges::count(port.interfaces, local_interface) > 0;
    }
    return internal::Allows(interfaces, gid.interface) &&
           (!narrowed || gid.address == AsGid(local));
  };
  const auto rank = [](const Device& port, const Gid& gid) {
    return std::pair(NetworkOf(gid.type, GidBytes(gid)), -port.gbps);
  };
  std::optional<GidChoice> best;
  for (const Device& port : ports) {
    for (const Gid& gid : port.gids) {
      if (eligible(port, gid) &&
          (!best || rank(port, gid) < rank(*best->port, *best->gid))) {
        best = {&port, &gid};
      }
    }
  }
  if (best) return *best;
  return absl::UnavailableError(
      narrowed ? "no allowed RDMA port has the address " + local.host()
               : "no allowed RDMA port has an address");
}

std::array<uint8_t, 16> GidBytes(const Gid& gid) {
  std::array<uint8_t, 16> bytes = {};
  inet_pton(AF_INET6, gid.address.c_str(), bytes.data());
  return bytes;
}

PortAddress AddressOf(const Gid& gid, const ibv_port_attr& port) {
  return {gid.type, GidBytes(gid), port.lid,
          (port.flags & IBV_QPF_GRH_REQUIRED) != 0};
}

std::string AddressName(const PortAddress& address) {
  if (address.type == GidType::kInfiniBand && address.lid != 0) {
    return absl::StrCat("LID ", address.lid);
  }
  const auto ip = std::bit_cast<in6_addr>(address.gid);
  std::array<char, INET6_ADDRSTRLEN> text;
  return IN6_IS_ADDR_V4MAPPED(&ip)
             ? inet_ntop(AF_INET, &ip.s6_addr[12], text.data(), text.size())
             : inet_ntop(AF_INET6, &ip, text.data(), text.size());
}

absl::StatusOr<ibv_ah_attr> PathBetween(const PortAddress& local, uint8_t port,
                                        uint8_t gid_index,
                                        const PortAddress& remote) {
  const std::string ours = NetworkName(local);
  if (ours != NetworkName(remote)) {
    return absl::FailedPreconditionError(
        absl::StrCat("this side invited on ", ours, ", and the peer on ",
                     NetworkName(remote),
                     "; give Invite a local address, or filter devices"));
  }
  ibv_ah_attr path = {};
  path.port_num = port;
  if (local.type == GidType::kInfiniBand) {
    constexpr int kPrefix = 8;
    if (!std::equal(local.gid.begin(), local.gid.begin() + kPrefix,
                    remote.gid.begin())) {
      return absl::FailedPreconditionError(
          "the peer is on another InfiniBand subnet, and Weft does not "
          "look for a router");
    }
    path.dlid = remote.lid;
    if (!local.needs_grh && !remote.needs_grh) return path;
  }
  path.is_global = 1;
  std::ranges::copy(remote.gid, path.grh.dgid.raw);
  path.grh.sgid_index = gid_index;
  path.grh.hop_limit = 64;
  return path;
}

void SetTrafficClass(ibv_ah_attr& path, uint8_t traffic_class) {
  if (path.is_global) {
    path.grh.traffic_class = traffic_class;
  } else {
    path.sl = traffic_class >> 5;
  }
}

}  // namespace weft::verbs
