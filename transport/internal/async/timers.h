// A worker's timers: an intrusive heap on the monotonic clock.

#ifndef WEFT_TRANSPORT_INTERNAL_ASYNC_TIMERS_H_
#define WEFT_TRANSPORT_INTERNAL_ASYNC_TIMERS_H_

#include <cstddef>
#include <vector>

#include "weft/transport/internal/base/clock.h"

namespace weft::internal {

class Timers;

// The destructor stops it.
class Timer {
 public:
  Timer() = default;
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  bool started() const { return timers_ != nullptr; }
  Instant deadline() const { return deadline_; }
  inline void Stop();

  // Runs from the worker's progress, outside the backend, already stopped.
  virtual void Fire() = 0;

 protected:
  ~Timer() { Stop(); }

 private:
  friend class Timers;
  Timers* timers_ = nullptr;
  Instant deadline_ = kNever;
  size_t index_ = 0;
};

// A timer that calls `object.*kMethod`.
template <class T, void (T::*kMethod)()>
class MethodTimer final : public Timer {
 public:
  explicit MethodTimer(T& object) : object_(object) {}
  void Fire() override { (object_.*kMethod)(); }

 private:
  T& object_;
};

class Timers {
 public:
  // Restarts a timer that was started.
  void Start(Timer& timer, Instant deadline);
  Instant next() const { return heap_.empty() ? kNever : heap_[0]->deadline_; }

  // False only if none is due, provided that the thread has not just slept.
  bool MayBeDue(Instant coarse_now) const {
    return next() <= coarse_now + kCoarseLag;
  }
  // Fires those that are due, and returns how many.
  int FireDue();

 private:
  friend class Timer;
  // Twice the longest tick of the coarse clock.
  static constexpr Instant kCoarseLag = 20'000'000;

  void Remove(Timer& timer);
  void Sift(size_t index, Timer* timer);

  std::vector<Timer*> heap_;
};

inline void Timer::Stop() {
  if (timers_ != nullptr) timers_->Remove(*this);
}

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_ASYNC_TIMERS_H_
