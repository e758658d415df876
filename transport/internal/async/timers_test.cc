#include "weft/transport/internal/async/timers.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <random>
#include <vector>

#include "absl/time/time.h"
#include "gtest/gtest.h"

namespace weft::internal {
namespace {

struct Recorder final : Timer {
  void Fire() override { fired->push_back(deadline()); }
  std::vector<Instant>* fired = nullptr;
};

TEST(Timers, FireInOrderWhateverWasStoppedOrRestarted) {
  std::mt19937 random(1);
  Timers timers;
  std::vector<Instant> fired;
  std::array<Recorder, 200> recorders;
  for (int step = 0; step < 2000; ++step) {
    Recorder& recorder = recorders[random() % recorders.size()];
    recorder.fired = &fired;
    // All are long past, except those that are never due.
    const auto draw = static_cast<Instant>(random() % 1000);
    draw < 200 ? recorder.Stop()
               : timers.Start(recorder, draw < 300 ? kNever : draw);
  }
  std::vector<Instant> due;
  for (const Recorder& recorder : recorders) {
    if (recorder.started() && recorder.deadline() != kNever) {
      due.push_back(recorder.deadline());
    }
  }
  std::sort(due.begin(), due.end());

  EXPECT_TRUE(timers.MayBeDue(CoarseNow()));
  EXPECT_EQ(static_cast<size_t>(timers.FireDue()), due.size());
  EXPECT_EQ(fired, due);
  EXPECT_EQ(timers.next(), kNever);
}

TEST(Timers, DeadlinesSaturate) {
  EXPECT_EQ(After(absl::Hours(24 * 365) * 1000, 5), kNever);
  EXPECT_EQ(After(-absl::InfiniteDuration(), 5), 5);
}

}  // namespace
}  // namespace weft::internal
