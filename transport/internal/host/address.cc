#include "weft/transport/internal/host/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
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
constexpr std::string_view kDebianOwnAddress = "127.0.1.1";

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
  for (const auto& [name, address, up, running, prefix] : *all) {
    if (up && Allows(interfaces, name)) {
      addresses.insert(std::ranges::upper_bound(addresses, address, better),
                       address);
    }
  }
  return addresses;
}

absl::StatusOr<std::vector<SocketAddress>> LookUp(std::string_view host,
                                                  int flags) {
  addrinfo hints = {};
  hints.ai_flags = flags;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const std::string name(host.empty() ? "0.0.0.0" : host);
  const std::string failure = "cannot resolve the host " + Quote(host);
  if (const int error = getaddrinfo(name.c_str(), nullptr, &hints, &list)) {
    if (error == EAI_SYSTEM) return SystemError(failure);
    return absl::UnavailableError(failure + ": " + gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list,
                                                             freeaddrinfo);
  std::vector<SocketAddress> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = list; entry != nullptr;
         entry = entry->ai_next) {
      if (entry->ai_family == family) addresses.emplace_back(entry->ai_addr);
    }
  }
  if (addresses.empty()) return absl::UnavailableError(failure);
  return addresses;
}

// With or without a domain on either.
bool IsHostName(std::string_view name) {
  std::array<char, kMaxHostLength + 1> own = {};
  gethostname(own.data(), kMaxHostLength);
  const auto first_label = [](std::string_view text) {
    return Normalize(text.substr(0, text.find('.')));
  };
  return first_label(name) == first_label(own.data());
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

std::optional<SocketAddress> NumericHost(std::string_view host) {
  const auto addresses = LookUp(host, AI_NUMERICHOST);
  if (!addresses.ok()) return std::nullopt;
  return addresses->front();
}

absl::StatusOr<SocketAddress> NumericAddress(std::string_view text) {
  const absl::StatusOr<ParsedAddress> parsed = ParseAddress(text);
  if (!parsed.ok()) return parsed.status();
  std::optional<SocketAddress> address = NumericHost(parsed->host);
  if (!address) {
    return absl::InvalidArgumentError(Quote(text) + " is not an IP address");
  }
  address->set_port(parsed->port);
  return *address;
}

absl::StatusOr<ResolvedHost> ResolveHost(std::string_view host) {
  absl::StatusOr<std::vector<SocketAddress>> addresses = LookUp(host, 0);
  if (!addresses.ok()) return addresses.status();
  const bool own_name =
      std::ranges::all_of(*addresses, &SocketAddress::is_loopback) &&
      !NumericHost(host) && !Normalize(host).starts_with("localhost") &&
      (addresses->front().host() == kDebianOwnAddress || IsHostName(host));
  return ResolvedHost{*std::move(addresses), own_name};
}

absl::StatusOr<std::vector<SocketAddress>> LocalAddresses(
    const std::vector<std::string>& interfaces) {
  auto addresses = AddressesOf(interfaces);
  if (!addresses.ok()) return addresses;
  std::erase_if(*addresses, HasScope);
  if (addresses->empty()) {
    return absl::UnavailableError(
        "no allowed network interface is up and has an address");
  }
  if (addresses->front().is_loopback()) {
    addresses->resize(1);
  } else {
    std::erase_if(*addresses, std::mem_fn(&SocketAddress::is_loopback));
  }
  return addresses;
}

SocketAddress WildcardFor(const std::vector<SocketAddress>& addresses) {
  const bool ipv6 =
      std::ranges::count(addresses, AF_INET6, &SocketAddress::family) > 0;
  sockaddr_in6 any = {};
  any.sin6_family = ipv6 ? AF_INET6 : AF_INET;
  return SocketAddress(reinterpret_cast<const sockaddr*>(&any));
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
