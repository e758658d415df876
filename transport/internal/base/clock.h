// The monotonic clock.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_CLOCK_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_CLOCK_H_

#include <cstdint>

#include "absl/time/time.h"

namespace weft::internal {

// Nanoseconds of CLOCK_MONOTONIC.
using Instant = int64_t;
inline constexpr Instant kNever = INT64_MAX;

Instant Now();
// It moves every 1 to 10 ms, and costs a third as much to read.
Instant CoarseNow();
// Saturates at kNever. A negative duration counts as zero.
Instant After(absl::Duration duration);
Instant After(absl::Duration duration, Instant start);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_CLOCK_H_
