// Takes a guest's rail down, and notes when its port says so.

#ifndef WEFT_TOOLS_BENCH_OUTAGE_H_
#define WEFT_TOOLS_BENCH_OUTAGE_H_

#include <infiniband/verbs.h>

#include <chrono>
#include <memory>
#include <thread>

namespace weft::bench {

// Rail N is the interface roceN, with the device rxeN.
void SetRailUp(int rail, bool up);

class Outage {
 public:
  using Clock = std::chrono::steady_clock;

  // It starts after `delay`, while the caller goes on.
  Outage(int rail, Clock::duration delay);
  // Brings the rail back.
  ~Outage();

  // When the device raised its event. Waits for that.
  Clock::time_point Reported();

 private:
  void Watch();

  const int rail_;
  const std::unique_ptr<ibv_context, int (*)(ibv_context*)> device_;
  Clock::time_point reported_;
  std::thread watcher_;
  std::thread cutter_;
};

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_OUTAGE_H_
