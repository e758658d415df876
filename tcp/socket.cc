#include "weft/tcp/socket.h"

#include <sys/socket.h>

#include <string_view>

#include "absl/status/statusor.h"
#include "weft/transport/internal/base/text.h"

namespace weft::tcp {

absl::StatusOr<internal::Descriptor> OpenSocket(int family) {
  internal::Descriptor opened(
      socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!opened) return internal::SystemError("cannot open a socket");
  return opened;
}

void SendGreeting(int socket, std::string_view greeting, bool more) {
  send(socket, greeting.data(), greeting.size(),
       more ? MSG_NOSIGNAL | MSG_MORE : MSG_NOSIGNAL);
}

}  // namespace weft::tcp
