#include "weft/ucx/probes.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>

#include "absl/time/time.h"

namespace weft::ucx {

TcpProbes TcpProbes::Within(absl::Duration timeout) {
  if (timeout == absl::InfiniteDuration()) return {};
  constexpr absl::Duration kKernelLimit = absl::Hours(9);
  const auto seconds =
      static_cast<int>(absl::ToInt64Seconds(std::min(timeout, kKernelLimit)));
  const int idle = std::max(1, seconds / 3);
  const int interval = std::max(1, seconds / 8);
  // One interval is kept in hand for the kernel's coarse timers.
  return {idle, interval, std::max(1, (seconds - idle) / interval - 1)};
}

void TcpProbes::ApplyTo(int socket) const {
  if (!enabled()) return;
  const auto set = [socket](int level, int name, int value) {
    setsockopt(socket, level, name, &value, sizeof(value));
  };
  set(IPPROTO_TCP, TCP_KEEPIDLE, idle);
  set(IPPROTO_TCP, TCP_KEEPINTVL, interval);
  set(IPPROTO_TCP, TCP_KEEPCNT, count);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

}  // namespace weft::ucx
