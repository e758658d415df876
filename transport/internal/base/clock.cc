#include "weft/transport/internal/base/clock.h"

#include <algorithm>
#include <cstdint>
#include <ctime>

#include "absl/time/time.h"

namespace weft::internal {
namespace {

Instant Read(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

Instant Now() { return Read(CLOCK_MONOTONIC); }
Instant CoarseNow() { return Read(CLOCK_MONOTONIC_COARSE); }

Instant After(absl::Duration duration) {
  return duration == absl::InfiniteDuration() ? kNever : After(duration, Now());
}

Instant After(absl::Duration duration, Instant start) {
  return start + std::clamp<int64_t>(absl::ToInt64Nanoseconds(duration), 0,
                                     kNever - start);
}

}  // namespace weft::internal
