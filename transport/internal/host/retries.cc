#include "weft/transport/internal/host/retries.h"

#include "absl/time/time.h"
#include "weft/transport/options.h"

namespace weft::internal {

// A probe leaves within a quarter of the peer timeout, the core may need
// another to try other rails, and so the retries get half.
Retries ChooseRetries(NicKind kind, const RdmaOptions& rdma,
                      absl::Duration peer_timeout) {
  const bool software = kind == NicKind::kSoftware;
  // Soft-RoCE takes 7 to mean "for ever". An exponent of 0 means no timeout.
  Retries retries = {rdma.retry_count.value_or(software ? 6 : 7), 1};
  auto& [count, exponent] = retries;
  if (rdma.ack_timeout) {
    while (exponent < 31 && retries.timeout() < *rdma.ack_timeout) ++exponent;
    return retries;
  }
  // A ConnectX waits twice as long as it is told, and its firmware takes
  // anything below 16 for that. InfiniBand allows up to four times, but to
  // assume so would have a punctual device give up early.
  const int stretch = software ? 1 : 2;
  const int least = kind == NicKind::kConnectX ? 16 : 1;
  const auto too_long = [&] {
    return (retries.count + 1) * stretch * retries.timeout() > peer_timeout / 2;
  };
  // A lost last packet costs one timeout: at most 1 s, or 268 ms in software.
  exponent = software ? 16 : 18;
  while (exponent > least && too_long()) --exponent;
  while (!rdma.retry_count && count > 1 && too_long()) --count;
  return retries;
}

}  // namespace weft::internal
