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

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/ports.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

using backend::SocketAddress;

const char* NetworkName(const PortAddress& address) {
  switch (internal::KindOf(address.type, address.gid)) {
    case backend::Port::Kind::kInfiniBand:
      return "InfiniBand";
    case backend::Port::Kind::kIpv4:
      return "RoCE v2 on IPv4";
    case backend::Port::Kind::kIpv6:
      return "RoCE v2 on IPv6";
    case backend::Port::Kind::kRoceV1:
      break;
  }
  return "RoCE v1";
}

}  // namespace

absl::StatusOr<GidChoice> ChooseGid(std::span<const Device> ports,
                                    const TransportOptions& options,
                                    const SocketAddress& local,
                                    const std::string& local_interface) {
  const bool narrowed = local.family() != AF_UNSPEC && !local.is_wildcard();
  const auto eligible = [&](const Device& port, const Gid& gid) {
    if (!internal::Allows(options, gid)) return false;
    if (!narrowed) return true;
    return gid.type == GidType::kInfiniBand
               ? std::ranges::count(port.interfaces, local_interface) > 0
               : internal::BytesOf(gid) == internal::BytesOf(local);
  };
  const auto rank = [](const Device& port, const Gid& gid) {
    return std::pair(internal::Rank(gid), -port.gbps);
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
  std::string message =
      "no allowed RDMA port has " +
      (narrowed ? "the address " + local.host() : "an address");
  if (options.rdma.gid_index) {
    absl::StrAppend(&message, " at rdma.gid_index ", *options.rdma.gid_index);
  }
  return absl::UnavailableError(message);
}

Gid GidOf(int index, const internal::GidBytes& bytes, GidType type,
          std::string interface) {
  std::array<char, INET6_ADDRSTRLEN> text;
  return {index, inet_ntop(AF_INET6, bytes.data(), text.data(), text.size()),
          type, std::move(interface)};
}

PortAddress AddressOf(const Gid& gid, const ibv_port_attr& port) {
  return {gid.type, internal::BytesOf(gid), port.lid,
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
