// How a thread that polls lets others run. A yield is free on an idle core, and
// the quickest way to a peer on the same one. But beside a busy thread it costs
// a whole time slice, whereas one that sleeps is woken ahead of that thread.

#ifndef WEFT_PYTHON_YIELDER_H_
#define WEFT_PYTHON_YIELDER_H_

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "absl/time/time.h"
#include "weft/transport/internal/base/clock.h"

namespace weft::python {

// Thread-safe.
class Yielder {
 public:
  // Whether yields have lately been slow, so that it is better to sleep.
  bool crowded(internal::Instant now) const { return now < crowded_until_; }

  void Yield() {
    const internal::Instant start = internal::Now();
    if (crowded(start)) {
      usleep(1);
      return;
    }
    sched_yield();
    const internal::Instant end = internal::Now();
    if (end < internal::After(kSlowYield, start)) return;
    // Each look at a core that is still busy costs a slice, so they get rarer.
    const bool again =
        start < internal::After(Spell(doublings_), crowded_until_);
    doublings_ = again ? std::min(doublings_ + 1, kMostDoublings) : 0;
    crowded_until_ = internal::After(Spell(doublings_), end);
  }

 private:
  static constexpr absl::Duration kSlowYield = absl::Microseconds(500);
  static constexpr int kMostDoublings = 6;
  static absl::Duration Spell(int doublings) {
    return absl::Milliseconds(20 << doublings);
  }

  std::atomic<internal::Instant> crowded_until_ = 0;
  std::atomic<int> doublings_ = 0;
};

}  // namespace weft::python

#endif  // WEFT_PYTHON_YIELDER_H_
