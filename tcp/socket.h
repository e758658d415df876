// The few calls on a TCP socket that both links and listeners make.

#ifndef WEFT_TCP_SOCKET_H_
#define WEFT_TCP_SOCKET_H_

#include <sys/types.h>
#include <unistd.h>

#include <string_view>

#include "absl/status/statusor.h"
#include "weft/transport/internal/base/descriptor.h"

namespace weft::tcp {

// Non-blocking, and closed on exec.
absl::StatusOr<internal::Descriptor> OpenSocket(int family);

// Closing does not end a socket while a forked child has a copy. This does, but
// only in the process that made it, so that the child's exit ends nothing.
class Ender {
 public:
  void End(int socket) const;

 private:
  const pid_t owner_ = getpid();
};

// The first bytes on a socket always fit. A failure shows in the next read.
void SendGreeting(int socket, std::string_view greeting, bool more = false);

}  // namespace weft::tcp

#endif  // WEFT_TCP_SOCKET_H_
