// An IP address and port, as backends are given them.

#ifndef WEFT_TRANSPORT_SOCKET_ADDRESS_H_
#define WEFT_TRANSPORT_SOCKET_ADDRESS_H_

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <string>

namespace weft::backend {

class SocketAddress {
 public:
  SocketAddress() = default;
  // Stays unspecified unless `address` is IPv4 or IPv6. An IPv4 address in
  // IPv6's form becomes IPv4.
  explicit SocketAddress(const sockaddr* address);

  int family() const { return storage_.any.sa_family; }
  const sockaddr* get() const { return &storage_.any; }
  socklen_t size() const;

  uint16_t port() const;
  void set_port(uint16_t port);
  bool is_wildcard() const;
  bool is_loopback() const;

  std::string host() const;      // "10.0.0.1", "::1"
  std::string ToString() const;  // "10.0.0.1:4711", "[::1]:4711"

 private:
  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;
  } storage_ = {};
};

}  // namespace weft::backend

#endif  // WEFT_TRANSPORT_SOCKET_ADDRESS_H_
