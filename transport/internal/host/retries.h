// How long a reliable queue pair waits for an answer, and how often it asks.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_RETRIES_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_RETRIES_H_

#include <cstdint>

#include "absl/time/time.h"
#include "weft/transport/options.h"

namespace weft::internal {

enum class NicKind { kSoftware, kConnectX, kOther };

// Soft-RoCE's packets wait while the kernel asks three times by ARP, a second
// apart, and leave if it gets an answer, whatever became of their queue pair.
inline constexpr absl::Duration kSoftRoceAfterlife = absl::Seconds(4);

struct Retries {
  // What the device is told to wait each time.
  absl::Duration timeout() const {
    return absl::Nanoseconds(int64_t{4096} << exponent);
  }

  int count;
  int exponent;
};

// What `rdma` leaves open is chosen to give up within half of `peer_timeout`.
Retries ChooseRetries(NicKind kind, const RdmaOptions& rdma,
                      absl::Duration peer_timeout);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_RETRIES_H_
