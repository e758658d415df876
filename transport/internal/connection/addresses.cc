#include "weft/transport/internal/connection/addresses.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/host/address.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/internal/loop/factory.h"

namespace weft::internal {
namespace {

using backend::SocketAddress;

absl::StatusOr<ParsedAddress> Parse(const Context& context,
                                    std::string_view text) {
  absl::StatusOr<ParsedAddress> parsed = ParseAddress(text);
  if (!parsed.ok()) return parsed;
  const absl::Status scheme = CheckScheme(context, parsed->scheme);
  if (scheme.ok()) return parsed;
  return absl::FailedPreconditionError(
      absl::StrFormat("the address %s %s", Quote(text), scheme.message()));
}

}  // namespace

absl::StatusOr<Binding> BindingFor(const Context& context,
                                   std::string_view text) {
  const absl::StatusOr<ParsedAddress> parsed = Parse(context, text);
  if (!parsed.ok()) return parsed.status();
  const absl::StatusOr<ResolvedHost> host = ResolveHost(parsed->host);
  if (!host.ok()) return host.status();
  const auto& interfaces = context.options.interfaces;

  // Peers dial that name at an address which only they know.
  if (host->own_name) {
    const auto own = LocalAddresses(interfaces);
    if (own.ok() && !own->front().is_loopback()) {
      Binding binding = {WildcardFor(*own), parsed->host};
      binding.address.set_port(parsed->port);
      return binding;
    }
  }

  SocketAddress address = host->addresses[0];
  if (host->addresses.size() > 1) {
    const auto usable = std::ranges::find_if(
        host->addresses, [&](const SocketAddress& candidate) {
          const std::string interface = InterfaceWith(candidate);
          return !interface.empty() && Allows(interfaces, interface);
        });
    if (usable != host->addresses.end()) address = *usable;
  }
  address.set_port(parsed->port);
  const auto confined = ConfineToInterfaces(address, interfaces);
  if (!confined.ok()) return confined.status();
  return Binding{*confined};
}

absl::StatusOr<Destination> DestinationFor(const Context& context,
                                           std::string_view text) {
  const absl::StatusOr<ParsedAddress> parsed = Parse(context, text);
  if (!parsed.ok()) return parsed.status();
  std::optional<SocketAddress> address = NumericHost(parsed->host);
  if (parsed->port == 0 || (address && address->is_wildcard())) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the address %s can be listened on but not dialled; name the peer's "
        "host and port",
        Quote(text)));
  }
  if (!address) return Destination{.name = parsed->host, .port = parsed->port};
  address->set_port(parsed->port);
  return Destination{{*address}};
}

}  // namespace weft::internal
