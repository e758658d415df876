#include "weft/transport/internal/async/timers.h"

#include <cstddef>

#include "weft/transport/internal/base/clock.h"

namespace weft::internal {

void Timers::Start(Timer& timer, Instant deadline) {
  timer.Stop();
  timer.timers_ = this;
  timer.deadline_ = deadline;
  if (heap_.capacity() == 0) heap_.reserve(16);
  heap_.push_back(&timer);
  Sift(heap_.size() - 1, &timer);
}

int Timers::FireDue() {
  if (next() == kNever) return 0;
  const Instant now = Now();
  int fired = 0;
  // Strictly earlier, so that a timer which restarts itself cannot loop here.
  for (; next() < now; ++fired) {
    Timer* timer = heap_[0];
    Remove(*timer);
    timer->Fire();
  }
  return fired;
}

void Timers::Remove(Timer& timer) {
  timer.timers_ = nullptr;
  Timer* last = heap_.back();
  heap_.pop_back();
  if (last != &timer) Sift(timer.index_, last);
}

// Puts `timer` in the hole at `index`, or as far up or down as it belongs.
void Timers::Sift(size_t index, Timer* timer) {
  const auto move_hole = [&](size_t to) {
    heap_[index] = heap_[to];
    heap_[index]->index_ = index;
    index = to;
  };
  while (index > 0 && timer->deadline_ < heap_[(index - 1) / 2]->deadline_) {
    move_hole((index - 1) / 2);
  }
  for (size_t child; (child = 2 * index + 1) < heap_.size();) {
    if (child + 1 < heap_.size() &&
        heap_[child + 1]->deadline_ < heap_[child]->deadline_) {
      ++child;
    }
    if (timer->deadline_ <= heap_[child]->deadline_) break;
    move_hole(child);
  }
  heap_[index] = timer;
  timer->index_ = index;
}

}  // namespace weft::internal
