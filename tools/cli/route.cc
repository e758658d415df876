#include "weft/tools/cli/route.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/host/address.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"

namespace weft::cli {
namespace {

using backend::SocketAddress;

absl::StatusOr<std::string> InterfaceTowards(const SocketAddress& target) {
  // Connecting a datagram socket consults the routes, and sends nothing.
  const int fd = socket(target.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const absl::Cleanup close_fd = [fd] {
    if (fd >= 0) close(fd);
  };
  sockaddr_storage storage = {};
  auto* const source = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  if (fd < 0 || connect(fd, target.get(), target.size()) != 0 ||
      getsockname(fd, source, &size) != 0) {
    const char* const why = std::strerror(errno);
    return absl::UnavailableError(
        absl::StrFormat("no route to %s: %s", target.host(), why));
  }
  const auto all = internal::ListInterfaceAddresses();
  if (!all.ok()) return all.status();
  for (const internal::InterfaceAddress& own : *all) {
    if (own.address.host() == SocketAddress(source).host())
      return own.interface;
  }
  return absl::UnavailableError("no interface leads to " + target.host() +
                                "; name one with --interfaces");
}

}  // namespace

absl::Status FitToAddress(std::string_view address, TransportOptions& options) {
  const auto parsed = internal::ParseAddress(address);
  if (!parsed.ok()) return parsed.status();
  if (options.backend == "auto" && !parsed->scheme.empty()) {
    if (parsed->scheme != "ucx" && parsed->scheme != "verbs") {
      return absl::InvalidArgumentError(
          "an address starts with ucx://, with verbs:// or with its host");
    }
    options.backend = parsed->scheme;
  }
  if (!options.interfaces.empty()) return absl::OkStatus();

  const auto host = internal::ResolveHost(parsed->host);
  if (!host.ok() || host->is_wildcard()) return host.status();
  const absl::StatusOr<std::string> name = InterfaceTowards(*host);
  if (name.ok()) options.interfaces = {*name};
  return name.status();
}

}  // namespace weft::cli
