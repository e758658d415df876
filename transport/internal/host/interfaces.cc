#include "weft/transport/internal/host/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/socket.h>

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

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
  }
  return all;
}

}  // namespace weft::internal
