// Socket addresses for the baselines.

#ifndef WEFT_TOOLS_BENCH_ADDRESS_H_
#define WEFT_TOOLS_BENCH_ADDRESS_H_

#include <netdb.h>
#include <sys/socket.h>

#include <cstring>
#include <string>

#include "weft/tools/bench/peer.h"

namespace weft::bench {

struct Address {
  // `host` is numeric, IPv4 or IPv6.
  static Address Parse(const std::string& host, const std::string& port) {
    addrinfo hints = {};
    hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
    addrinfo* found;
    if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) {
      Fail("not an IP address: " + host);
    }
    Address address;
    address.size = found->ai_addrlen;
    std::memcpy(&address.storage, found->ai_addr, address.size);
    freeaddrinfo(found);
    return address;
  }

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  std::string Port() {
    char port[NI_MAXSERV];
    if (getnameinfo(get(), size, nullptr, 0, port, sizeof(port),
                    NI_NUMERICSERV) != 0) {
      Fail("the listener has no port");
    }
    return port;
  }

  sockaddr_storage storage = {};
  socklen_t size = sizeof(storage);
};

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_ADDRESS_H_
