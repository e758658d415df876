#include "weft/transport/socket_address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <string>

namespace weft::backend {

SocketAddress::SocketAddress(const sockaddr* address) {
  if (address == nullptr) return;
  if (address->sa_family == AF_INET) {
    std::memcpy(&storage_, address, sizeof(sockaddr_in));
  } else if (address->sa_family == AF_INET6) {
    std::memcpy(&storage_, address, sizeof(sockaddr_in6));
    if (const sockaddr_in6 v6 = storage_.v6;
        IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) {
      storage_.v6 = {};
      storage_.v4 = {AF_INET, v6.sin6_port, {v6.sin6_addr.s6_addr32[3]}, {}};
    }
  }
}

socklen_t SocketAddress::size() const {
  return family() == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

uint16_t SocketAddress::port() const {
  return ntohs(family() == AF_INET6 ? storage_.v6.sin6_port
                                    : storage_.v4.sin_port);
}

void SocketAddress::set_port(uint16_t port) {
  (family() == AF_INET6 ? storage_.v6.sin6_port : storage_.v4.sin_port) =
      htons(port);
}

bool SocketAddress::is_wildcard() const {
  if (family() == AF_INET6) {
    return IN6_IS_ADDR_UNSPECIFIED(&storage_.v6.sin6_addr);
  }
  return storage_.v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

bool SocketAddress::is_loopback() const {
  if (family() == AF_INET6) return IN6_IS_ADDR_LOOPBACK(&storage_.v6.sin6_addr);
  return ntohl(storage_.v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

std::string SocketAddress::host() const {
  std::array<char, NI_MAXHOST> text;
  if (getnameinfo(get(), size(), text.data(), text.size(), nullptr, 0,
                  NI_NUMERICHOST) != 0) {
    return "unknown";
  }
  return text.data();
}

std::string SocketAddress::ToString() const {
  return (family() == AF_INET6 ? "[" + host() + "]" : host()) + ":" +
         std::to_string(port());
}

}  // namespace weft::backend
