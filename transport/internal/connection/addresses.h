// From the addresses that users give a worker to what it binds and dials.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_ADDRESSES_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_ADDRESSES_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "weft/transport/internal/connection/dialler.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

struct Binding {
  backend::SocketAddress address;
  std::string name = {};  // What to publish in place of a wildcard.
};

// May block on a name server.
absl::StatusOr<Binding> BindingFor(const Context& context,
                                   std::string_view text);

// Looks nothing up.
absl::StatusOr<Destination> DestinationFor(const Context& context,
                                           std::string_view text);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_ADDRESSES_H_
