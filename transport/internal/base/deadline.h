// One timeout, shared by the steps of a longer job.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_DEADLINE_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_DEADLINE_H_

#include <algorithm>

#include "absl/time/time.h"
#include "weft/transport/internal/base/clock.h"

namespace weft::internal {

class Deadline {
 public:
  explicit Deadline(absl::Duration timeout) : at_(After(timeout)) {}

  bool passed() const { return Now() >= at_; }
  absl::Duration left() const {
    if (at_ == kNever) return absl::InfiniteDuration();
    return absl::Nanoseconds(std::max<Instant>(at_ - Now(), 0));
  }
  // Moves it to `timeout` from now, if that is sooner.
  void Shorten(absl::Duration timeout) { at_ = std::min(at_, After(timeout)); }

 private:
  Instant at_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_DEADLINE_H_
