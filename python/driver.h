// A worker that any Python thread may use, and that always progresses.
//
// One lock stands for the worker's thread rule. Whoever holds it neither runs
// Python code nor waits for the GIL. A thread that waits for an operation
// drives the worker itself for as long as that is busy, which spares it two
// wake-ups. At all other times the driver's own thread does.

#ifndef WEFT_PYTHON_DRIVER_H_
#define WEFT_PYTHON_DRIVER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "weft/python/interpreter.h"
#include "weft/python/yielder.h"
#include "weft/transport/internal/base/clock.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/transport.h"
#include "weft/transport/worker.h"

namespace weft::python {

class Driver;
struct Region;

// What a Python Transport is.
struct SharedTransport : std::enable_shared_from_this<SharedTransport> {
  // Raises if it is closed.
  std::shared_ptr<Transport> Get() const;

  std::shared_ptr<Transport> transport;  // Null once closed.
  absl::Duration close_timeout;
  std::shared_ptr<Reference> hook;  // See log.h.
};

// An operation that has not ended, as its driver sees it. Needs the lock.
class Pending : public internal::ListNode<Pending> {
 public:
  virtual bool outgoing() const = 0;
  virtual bool Uses(const Region& region) const = 0;
  // Takes it off the driver's list, and no other.
  virtual void Stop() = 0;

  bool delays_close = false;

 protected:
  ~Pending() = default;
};

// Calls need the GIL unless they say otherwise, as does the destructor.
class Driver : public std::enable_shared_from_this<Driver> {
 public:
  static std::shared_ptr<Driver> Start(std::shared_ptr<SharedTransport> owner,
                                       const WorkerOptions& options);
  // Those of this process that exist.
  static std::vector<std::shared_ptr<Driver>> All();
  // Finishes them all, and refuses to start more.
  static void FinishForGood();
  // Gives the outgoing operations that are now pending up to close_timeout to
  // end, unless the program has `failed` or a signal's handler raises, and then
  // closes.
  static void Finish(const std::vector<std::shared_ptr<Driver>>& drivers,
                     bool failed = false);

  const std::shared_ptr<SharedTransport>& owner() const { return owner_; }
  // In a forked child. Calls then raise, so destructors check this first.
  bool inherited() const { return !bell_; }

  // Runs `function` under the lock. Call keeps the GIL if it can get the lock
  // soon, since a busy Python thread would not give it back for milliseconds.
  // CallSlowly is for what can block, or copy much.
  template <class Function>
  auto Call(Function function) {
    CheckProcess();
    if (!TryLock()) return CallSlowly(std::move(function));
    const std::lock_guard guard(*this, std::adopt_lock);
    return function();
  }
  template <class Function>
  auto CallSlowly(Function function) {
    CheckProcess();
    const WithoutGil released;
    const std::lock_guard guard(*this);
    return function();
  }

  void CheckProcess() const;

  // ---- Without the GIL ----

  void lock();
  void unlock();
  // Progresses until `finished`, the deadline, or the worker has been idle for
  // its spin. Returns at once if another waiting thread does that.
  void Drive(absl::FunctionRef<bool()> finished, internal::Instant deadline);
  // Between these, somebody relies on the driver's thread, which then does not
  // stand by.
  void AddSleeper();
  void RemoveSleeper() { --sleepers_; }

  // ---- Under the lock ----

  Worker& worker() { return worker_; }
  internal::List<Pending, Pending>& pending() { return pending_; }
  void CancelUsersOf(const Region& region);

 private:
  // What the driver's thread waits for.
  enum class Rest : uint8_t {
    kAwake,
    kStandingBy,  // A millisecond, or a sleeper.
    kDozing,      // The end of one long drive.
    kArmed,       // The worker's descriptor, or any call.
  };

  Driver(std::shared_ptr<SharedTransport> owner, absl::Duration spin);

  bool TryLock();
  void GiveWay();
  bool Spin(absl::FunctionRef<bool()> finished, internal::Instant deadline,
            bool eager);
  void Run();
  void StandBy(Rest rest);
  void Wake(Rest from);
  bool Draining();
  // Destroys the worker. What came from it stays safe to use and to destroy.
  void Close();

  const std::shared_ptr<SharedTransport> owner_;
  const absl::Duration spin_;
  const internal::Descriptor bell_;  // Ends the thread's rest.

  std::mutex mutex_;
  std::atomic<int> wanting_ = 0;  // Threads that wait for `mutex_`.
  Worker worker_;
  internal::List<Pending, Pending> pending_;

  Yielder yielder_;
  std::atomic<internal::Instant> last_event_ = 0;
  std::atomic<Rest> rest_ = Rest::kAwake;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> driving_ = false;  // A waiting thread is.
  // Since the thread last looked: whether one has driven, or made any call.
  std::atomic<bool> driven_ = false;
  std::atomic<bool> called_ = false;
  std::atomic<bool> stopping_ = false;

  std::mutex closing_;
  std::thread thread_;
};

// Something that has a worker's thread rule, destruction included. Copies share
// it. The last one needs the GIL, and must not hold the lock.
template <class T>
struct Held {
  // Needs neither the GIL nor the lock.
  static Held Make(Driver& driver, T value) {
    const auto release = [owner = driver.shared_from_this()](T* held) {
      if (owner->inherited()) return;
      owner->CallSlowly([held] { delete held; });
    };
    return {&driver, std::shared_ptr<T>(new T(std::move(value)), release)};
  }

  // Runs `function(value)` under the lock.
  template <class Function>
  auto Call(Function function) const {
    return driver->Call([&] { return function(*value); });
  }
  template <class Function>
  auto CallSlowly(Function function) const {
    return driver->CallSlowly([&] { return function(*value); });
  }

  Driver* driver;
  std::shared_ptr<T> value;
};

}  // namespace weft::python

#endif  // WEFT_PYTHON_DRIVER_H_
