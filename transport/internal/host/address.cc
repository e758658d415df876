#include "weft/transport/internal/host/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/host/interfaces.h"

namespace weft::internal {
namespace {

using backend::SocketAddress;

constexpr size_t kMaxHostLength = 255;

bool IsHostCharacter(char c) {
  return absl::ascii_isalnum(c) ||
         std::string_view(".-_:%").find(c) != std::string_view::npos;
}

// The addresses of those of `interfaces` that are up, the best first.
absl::StatusOr<std::vector<SocketAddress>> AddressesOf(
    const std::vector<std::string>& interfaces) {
  const auto all = ListInterfaceAddresses();
  if (!all.ok()) return all.status();
  std::vector<SocketAddress> addresses;
  // Not std::stable_sort: in libstdc++ 12, Clang 19 finds it deprecated.
  const auto better = [](const SocketAddress& a, const SocketAddress& b) {
    return std::pair(a.is_loopback(), a.family() != AF_INET) <
           std::pair(b.is_loopback(), b.family() != AF_INET);
  };
  for (const auto& [name, address, up, running] : *all) {
    if (up &&
        (interfaces.empty() || std::ranges::count(interfaces, name) > 0)) {
      addresses.insert(std::ranges::upper_bound(addresses, address, better),
                       address);
    }
  }
  return addresses;
}

}  // namespace

absl::StatusOr<ParsedAddress> ParseAddress(std::string_view text) {
  const auto invalid = [&](const char* why) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the address %s %s", Quote(text), why));
  };
  ParsedAddress address;
  std::string_view rest = Trim(text);
  if (const size_t end = rest.find("://"); end != std::string_view::npos) {
    address.scheme = Normalize(rest.substr(0, end));
    rest.remove_prefix(end + 3);
    if (rest.ends_with('/')) rest.remove_suffix(1);
  }

  const size_t colon = rest.rfind(':');
  if (colon == std::string_view::npos || rest.ends_with(']')) {
    return invalid("has no port; write host:port");
  }
  const std::string_view port = Trim(rest.substr(colon + 1));
  const auto [end, error] =
      std::from_chars(port.data(), port.data() + port.size(), address.port);
  if (error != std::errc() || end != port.data() + port.size()) {
    return invalid("needs a port from 0 to 65535");
  }

  std::string_view host = Trim(rest.substr(0, colon));
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos) {
    return invalid("needs brackets round an IPv6 host, as in [::1]:4711");
  }
  if (host == "*") host = {};
  if (host.size() > kMaxHostLength ||
      !std::all_of(host.begin(), host.end(), IsHostCharacter)) {
    return invalid("has a malformed host");
  }
  address.host = host;
  return address;
}

absl::StatusOr<SocketAddress> ResolveHost(std::string_view host) {
  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const std::string name(host.empty() ? "0.0.0.0" : host);
  if (const int error = getaddrinfo(name.c_str(), nullptr, &hints, &list)) {
    return absl::UnavailableError(absl::StrFormat(
        "cannot resolve the host %s: %s", Quote(host), gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list,
                                                             freeaddrinfo);
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    if (entry->ai_family == AF_INET) return SocketAddress(entry->ai_addr);
  }
  return SocketAddress(list->ai_addr);
}

absl::StatusOr<SocketAddress> ResolveAddress(std::string_view text,
                                             std::string_view backend) {
  const absl::StatusOr<ParsedAddress> parsed = ParseAddress(text);
  if (!parsed.ok()) return parsed.status();
  if (!parsed->scheme.empty() && parsed->scheme != backend) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the address %s is for backend %s, and this transport uses %s; both "
        "sides need the same one",
        Quote(text), Quote(parsed->scheme), Quote(backend)));
  }
  absl::StatusOr<SocketAddress> address = ResolveHost(parsed->host);
  if (address.ok()) address->set_port(parsed->port);
  return address;
}

absl::StatusOr<SocketAddress> LocalAddress(
    const std::vector<std::string>& interfaces) {
  const auto addresses = AddressesOf(interfaces);
  if (!addresses.ok()) return addresses.status();
  if (addresses->empty()) {
    return absl::UnavailableError(
        "no allowed network interface is up and has an address");
  }
  return addresses->front();
}

absl::StatusOr<SocketAddress> ConfineToInterfaces(
    const SocketAddress& address, const std::vector<std::string>& interfaces) {
  if (interfaces.empty() || (address.is_wildcard() && interfaces.size() > 1)) {
    return address;
  }
  const auto addresses = AddressesOf(interfaces);
  if (!addresses.ok()) return addresses.status();
  for (SocketAddress allowed : *addresses) {
    if (allowed.family() != address.family()) continue;
    if (address.is_wildcard()) {
      allowed.set_port(address.port());
      return allowed;
    }
    if (allowed.host() == address.host() ||
        (allowed.is_loopback() && address.is_loopback())) {
      return address;
    }
  }
  return absl::UnavailableError(
      absl::StrFormat("%s is not an address of the allowed interfaces (%s)",
                      address.host(), absl::StrJoin(interfaces, ", ")));
}

}  // namespace weft::internal
