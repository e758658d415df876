// From addresses as people type them to socket addresses.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_ADDRESS_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_ADDRESS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

struct ParsedAddress {
  std::string scheme;  // Lower case; empty if there is none.
  std::string host;    // Without brackets; empty for ":4711" and "*:4711".
  uint16_t port = 0;
};

// Takes "[scheme://]host:port". Looks nothing up.
absl::StatusOr<ParsedAddress> ParseAddress(std::string_view text);

// Nothing if `host` is a name. An empty host is the wildcard.
std::optional<backend::SocketAddress> NumericHost(std::string_view host);
// The same for "host:port". InvalidArgument for a name.
absl::StatusOr<backend::SocketAddress> NumericAddress(std::string_view text);

struct ResolvedHost {
  std::vector<backend::SocketAddress> addresses;  // At least one; IPv4 first.
  // Whether it is this host's own name, and gives loopback only here, as on
  // Debian. Other hosts then take it for one of this host's real addresses.
  bool own_name = false;
};
// May block on a name server.
absl::StatusOr<ResolvedHost> ResolveHost(std::string_view host);

// The addresses at which peers may reach this host, on `interfaces` unless that
// is empty: IPv4 before IPv6, and loopback only if there is nothing else.
absl::StatusOr<std::vector<backend::SocketAddress>> LocalAddresses(
    const std::vector<std::string>& interfaces);

// The narrowest wildcard that covers `addresses`.
backend::SocketAddress WildcardFor(
    const std::vector<backend::SocketAddress>& addresses);

// What to bind for `address`, so as to stay within `interfaces`: the wildcard
// becomes the address of an only interface, and another's address is refused.
absl::StatusOr<backend::SocketAddress> ConfineToInterfaces(
    const backend::SocketAddress& address,
    const std::vector<std::string>& interfaces);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_ADDRESS_H_
