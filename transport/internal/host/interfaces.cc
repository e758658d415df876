#include "weft/transport/internal/host/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {
namespace {

int CountBits(const sockaddr* mask) {
  if (mask == nullptr) return 0;
  if (mask->sa_family == AF_INET) {
    return std::popcount(
        reinterpret_cast<const sockaddr_in*>(mask)->sin_addr.s_addr);
  }
  int bits = 0;
  for (const uint8_t byte :
       reinterpret_cast<const sockaddr_in6*>(mask)->sin6_addr.s6_addr) {
    bits += std::popcount(byte);
  }
  return bits;
}

}  // namespace

absl::StatusOr<std::vector<InterfaceAddress>> ListInterfaceAddresses() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return SystemError("cannot list the interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  std::vector<InterfaceAddress> all;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const backend::SocketAddress address(entry->ifa_addr);
    if (address.family() == AF_UNSPEC) continue;
    InterfaceAddress& own = all.emplace_back();
    own.interface.assign(entry->ifa_name, std::strcspn(entry->ifa_name, ":"));
    own.address = address;
    own.up = (entry->ifa_flags & IFF_UP) != 0;
    own.running = (entry->ifa_flags & IFF_RUNNING) != 0;
    own.prefix = CountBits(entry->ifa_netmask);
  }
  return all;
}

bool StillWorks(const InterfaceAddress& own) {
  const Descriptor probe(
      socket(own.address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!probe) return true;
  ifreq request = {};
  own.interface.copy(request.ifr_name, IFNAMSIZ - 1);
  if (ioctl(probe.get(), SIOCGIFFLAGS, &request) != 0) return errno != ENODEV;
  return (request.ifr_flags & IFF_RUNNING) != 0 &&
         (bind(probe.get(), own.address.get(), own.address.size()) == 0 ||
          errno != EADDRNOTAVAIL);
}

backend::SocketAddress BoundAddress(int socket) {
  sockaddr_storage storage = {};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  getsockname(socket, address, &size);
  return backend::SocketAddress(address);
}

bool HasScope(const backend::SocketAddress& address) {
  return address.host().find('%') != std::string::npos;
}

std::string InterfaceWith(const backend::SocketAddress& address) {
  if (address.family() == AF_UNSPEC) return "";
  const auto all = ListInterfaceAddresses();
  if (!all.ok()) return "";
  const auto without_scope = [](const std::string& host) {
    return host.substr(0, host.find('%'));
  };
  const std::string host = without_scope(address.host());
  for (const InterfaceAddress& own : *all) {
    // All of 127/8 is on the interface that lists 127.0.0.1.
    if (address.is_loopback() ? own.address.is_loopback()
                              : without_scope(own.address.host()) == host) {
      return own.interface;
    }
  }
  return "";
}

bool Allows(const std::vector<std::string>& interfaces,
            const std::string& interface) {
  return interfaces.empty() || std::ranges::count(interfaces, interface) > 0;
}

absl::StatusOr<backend::SocketAddress> SourceFor(
    const backend::SocketAddress& target) {
  const std::string failure = "cannot find a route to " + target.host();
  const Descriptor probe(socket(target.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!probe || connect(probe.get(), target.get(), target.size()) != 0) {
    return SystemError(failure);
  }
  return BoundAddress(probe.get());
}

}  // namespace weft::internal
