#include "weft/testing/plain_socket.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "weft/testing/checks.h"

namespace weft::testing {
namespace {

void Require(bool holds, const char* call) {
  if (!holds) Fail(std::string(call) + " failed: " + std::strerror(errno));
}

sockaddr_in Parse(std::string address) {
  if (const size_t end = address.find("://"); end != std::string::npos) {
    address.erase(0, end + 3);
  }
  const size_t colon = address.rfind(':');
  sockaddr_in parsed = {};
  parsed.sin_family = AF_INET;
  parsed.sin_port = htons(std::stoi(address.substr(colon + 1)));
  Require(inet_pton(AF_INET, address.substr(0, colon).c_str(),
                    &parsed.sin_addr) == 1,
          "inet_pton");
  return parsed;
}

}  // namespace

PlainSocket::PlainSocket(int socket) : socket_(socket) {
  Require(socket >= 0, "socket");
}

PlainSocket::PlainSocket(PlainSocket&& other) noexcept
    : socket_(std::exchange(other.socket_, -1)) {}

PlainSocket::~PlainSocket() {
  if (socket_ >= 0) close(socket_);
}

PlainSocket PlainSocket::Dial(const std::string& address) {
  PlainSocket own(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in to = Parse(address);
  Require(connect(own.get(), reinterpret_cast<const sockaddr*>(&to),
                  sizeof(to)) == 0,
          "connect");
  return own;
}

PlainSocket PlainSocket::Listen(const std::string& address) {
  PlainSocket own(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in at = Parse(address);
  Require(bind(own.get(), reinterpret_cast<const sockaddr*>(&at), sizeof(at)) ==
                  0 &&
              listen(own.get(), SOMAXCONN) == 0,
          "bind");
  return own;
}

std::string PlainSocket::address() const {
  sockaddr_in own = {};
  socklen_t size = sizeof(own);
  getsockname(socket_, reinterpret_cast<sockaddr*>(&own), &size);
  return std::string(inet_ntoa(own.sin_addr)) + ":" +
         std::to_string(ntohs(own.sin_port));
}

PlainSocket PlainSocket::Accept() const {
  return PlainSocket(accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC));
}

void PlainSocket::Send(std::string_view bytes) const {
  Require(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) ==
              std::ssize(bytes),
          "send");
}

std::string PlainSocket::Receive() const {
  std::array<char, 65536> bytes;
  const ssize_t size = recv(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT);
  return {bytes.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

bool PlainSocket::Dropped() const {
  pollfd ended = {socket_, POLLRDHUP, 0};
  return poll(&ended, 1, /*timeout=*/0) > 0;
}

}  // namespace weft::testing
