#include "weft/libfabric/callers.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "absl/strings/numbers.h"

namespace weft::libfabric {
namespace {

bool IsTcpSocketAt(int fd, std::string_view name) {
  alignas(sockaddr_storage) std::array<char, sizeof(sockaddr_storage)> own;
  socklen_t own_size = own.size();
  int protocol = 0;
  socklen_t size = sizeof(protocol);
  return getsockname(fd, reinterpret_cast<sockaddr*>(own.data()), &own_size) ==
             0 &&
         std::string_view(own.data(), own_size) == name &&
         getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 &&
         protocol == IPPROTO_TCP;
}

}  // namespace

void HangUpOnCallers(std::string_view name) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end;
       entry != end; entry.increment(error)) {
    int fd;
    if (absl::SimpleAtoi(entry->path().filename().native(), &fd) &&
        IsTcpSocketAt(fd, name)) {
      shutdown(fd, SHUT_RDWR);
    }
  }
}

}  // namespace weft::libfabric
