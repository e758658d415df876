// The IP addresses of this host's network interfaces.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_INTERFACES_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_INTERFACES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

struct InterfaceAddress {
  std::string interface;  // "eth0", also for its alias "eth0:1".
  backend::SocketAddress address;
  bool up = false;
  bool running = false;  // Up, and with a carrier.
  int prefix = 0;        // How many bits of the address name its subnet.
};

// In the kernel's order, so an interface's primary address comes first.
absl::StatusOr<std::vector<InterfaceAddress>> ListInterfaceAddresses();

// Whether its interface has a carrier now, and this host still has the address.
// True if that cannot be found out. It costs far less than listing them all.
bool StillWorks(const InterfaceAddress& own);

// Unspecified if `socket` has none.
backend::SocketAddress BoundAddress(int socket);

// Whether `address` names an interface too, and so means nothing to another
// host.
bool HasScope(const backend::SocketAddress& address);

// The interface that has this address. Empty if none does.
std::string InterfaceWith(const backend::SocketAddress& address);

// Whether TransportOptions::interfaces lets `interface` be used.
bool Allows(const std::vector<std::string>& interfaces,
            const std::string& interface);

// The local address from which the routes lead to `target`. Sends nothing.
absl::StatusOr<backend::SocketAddress> SourceFor(
    const backend::SocketAddress& target);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_INTERFACES_H_
