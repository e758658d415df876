#include "weft/tcp/probes.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "absl/time/time.h"

namespace weft::tcp {

void KeepAlive(int socket, absl::Duration timeout) {
  if (timeout == absl::InfiniteDuration()) return;
  constexpr absl::Duration kKernelLimit = absl::Hours(9);
  const auto seconds =
      static_cast<int>(absl::ToInt64Seconds(std::min(timeout, kKernelLimit)));
  const int idle = std::max(1, seconds / 3);
  const int interval = std::max(1, seconds / 8);
  const auto set = [socket](int level, int name, int value) {
    setsockopt(socket, level, name, &value, sizeof(value));
  };
  set(IPPROTO_TCP, TCP_KEEPIDLE, idle);
  set(IPPROTO_TCP, TCP_KEEPINTVL, interval);
  // One interval is kept in hand for the kernel's coarse timers.
  set(IPPROTO_TCP, TCP_KEEPCNT, std::max(1, (seconds - idle) / interval - 1));
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

void LimitBackoff(int socket, absl::Duration timeout) {
  constexpr int kRtoMaxMs = 44;  // TCP_RTO_MAX_MS, which older headers lack.
  const auto longest = static_cast<int>(absl::ToInt64Milliseconds(
      std::clamp(timeout / 5, absl::Seconds(1), absl::Minutes(2))));
  setsockopt(socket, IPPROTO_TCP, kRtoMaxMs, &longest, sizeof(longest));
}

bool Silence::Lasts(int socket, absl::Duration timeout) {
  if (!sent_) return false;
  int queued = 0;
  tcp_info info = {};
  socklen_t size = sizeof(info);
  if (ioctl(socket, SIOCOUTQ, &queued) != 0 || queued == 0 ||
      getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) {
    sent_ = false;
    return false;
  }
  // A peer whose socket is full is silent between probes, which grow ever
  // rarer, and it answers at most two a second. So several must have gone
  // unanswered.
  const bool unanswered = info.tcpi_retransmits >= 2 || info.tcpi_probes >= 3;
  const absl::Duration silence = absl::Milliseconds(
      std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv));
  return unanswered && silence >= timeout * 0.7;
}

}  // namespace weft::tcp
