#include "weft/tools/cli/route.h"

#include <string_view>

#include "absl/status/status.h"
#include "weft/transport/internal/host/address.h"
#include "weft/transport/internal/host/device_list.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/options.h"

namespace weft::cli {

absl::Status FitToAddress(std::string_view address, TransportOptions& options) {
  const auto parsed = internal::ParseAddress(address);
  if (!parsed.ok()) return parsed.status();
  if (options.backend == "auto" && !parsed->scheme.empty()) {
    if (parsed->scheme != "ucx" && parsed->scheme != "verbs" &&
        parsed->scheme != "libfabric" && parsed->scheme != "tcp") {
      return absl::InvalidArgumentError(
          "an address starts with ucx://, verbs://, libfabric://, tcp:// or "
          "its host");
    }
    options.backend = parsed->scheme;
  }
  if (!options.interfaces.empty() || options.backend != "ucx" ||
      internal::FindQueuePairDevices(options).ok()) {
    return absl::OkStatus();
  }
  const auto host = internal::ResolveHost(parsed->host);
  if (!host.ok() || host->own_name || host->addresses[0].is_wildcard()) {
    return host.status();
  }
  const auto source = internal::SourceFor(host->addresses[0]);
  if (source.ok()) options.interfaces = {internal::InterfaceWith(*source)};
  return source.status();
}

}  // namespace weft::cli
