// The few calls on a TCP socket that both links and listeners make.

#ifndef WEFT_TCP_SOCKET_H_
#define WEFT_TCP_SOCKET_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "weft/transport/internal/base/descriptor.h"

namespace weft::tcp {

// Non-blocking, and closed on exec.
absl::StatusOr<internal::Descriptor> OpenSocket(int family);

// The first bytes on a socket always fit. A failure shows in the next read.
void SendGreeting(int socket, std::string_view greeting, bool more = false);

}  // namespace weft::tcp

#endif  // WEFT_TCP_SOCKET_H_
