// From addresses as people type them to socket addresses.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_ADDRESS_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_ADDRESS_H_

#include <cstdint>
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

// Prefers IPv4. An empty host is the wildcard. May block on a name server.
absl::StatusOr<backend::SocketAddress> ResolveHost(std::string_view host);

// Both of the above. FailedPrecondition unless any scheme is `backend`.
absl::StatusOr<backend::SocketAddress> ResolveAddress(std::string_view text,
                                                      std::string_view backend);

// The address at which peers best reach this host, on one of `interfaces`
// unless that is empty: IPv4 before IPv6, and loopback last.
absl::StatusOr<backend::SocketAddress> LocalAddress(
    const std::vector<std::string>& interfaces);

// What to bind for `address`, so as to stay within `interfaces`: the wildcard
// becomes the address of an only interface, and another's address is refused.
absl::StatusOr<backend::SocketAddress> ConfineToInterfaces(
    const backend::SocketAddress& address,
    const std::vector<std::string>& interfaces);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_ADDRESS_H_
