#include "weft/python/driver.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/python/errors.h"
#include "weft/python/interpreter.h"
#include "weft/python/log.h"
#include "weft/transport/internal/base/clock.h"
#include "weft/transport/internal/base/text.h"

namespace weft::python {
namespace {

using internal::After;
using internal::Instant;
using internal::kNever;
using internal::Now;

// While Python threads drive the worker, its own looks this often whether they
// have stopped. Waking it as each of them leaves would cost more than a
// message.
constexpr int kStandByMilliseconds = 1;
// Workers that close together may be each other's peers. Once nothing has moved
// for this long the idle ones go, so that none waits for a reader in vain.
constexpr absl::Duration kMutualGrace = absl::Milliseconds(250);
// For which a caller keeps the GIL while it waits for the lock.
constexpr absl::Duration kShortWait = absl::Microseconds(5);
// An idle poller then yields between polls: its peer may want the same core.
constexpr absl::Duration kSelfishSpin = absl::Microseconds(3);

struct Drivers {
  std::vector<std::weak_ptr<Driver>> all;
  bool exiting = false;
};

// Needs the GIL.
Drivers& TheDrivers() {
  static auto* const drivers = new Drivers;
  return *drivers;
}

// Python handles signals on its main thread, which should be the one they wake.
template <class Function>
std::thread StartDeafThread(Function function) {
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const absl::Cleanup restore = [&] {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  };
  return std::thread(std::move(function));
}

}  // namespace

std::shared_ptr<Transport> SharedTransport::Get() const {
  if (transport == nullptr) RaiseClosed("the transport");
  return transport;
}

Driver::Driver(std::shared_ptr<SharedTransport> owner, absl::Duration spin)
    : owner_(std::move(owner)),
      spin_(spin),
      bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!bell_) Raise(internal::SystemError("cannot open a descriptor"));
}

std::shared_ptr<Driver> Driver::Start(std::shared_ptr<SharedTransport> owner,
                                      const WorkerOptions& options) {
  const std::shared_ptr<Transport> transport = owner->Get();
  std::shared_ptr<Driver> driver(new Driver(std::move(owner), options.spin),
                                 [](Driver* last) {
                                   // Its locks and its thread are the parent's.
                                   if (last->inherited()) return;
                                   last->Close();
                                   delete last;
                                 });
  driver->worker_ =
      ValueOf(Unlocked([&] { return transport->CreateWorker(options); }));
  // From here on no other Python thread runs, so none can miss this worker.
  Drivers& drivers = TheDrivers();
  if (drivers.exiting) {
    Raise(absl::FailedPreconditionError("the interpreter is exiting"));
  }
  driver->owner_->Get();
  try {
    driver->thread_ = StartDeafThread([self = driver.get()] { self->Run(); });
  } catch (const std::system_error& error) {
    Raise(absl::ResourceExhaustedError("cannot create a thread: " +
                                       error.code().message()));
  }
  std::erase_if(drivers.all, [](const auto& old) { return old.expired(); });
  drivers.all.push_back(driver);
  return driver;
}

std::vector<std::shared_ptr<Driver>> Driver::All() {
  std::vector<std::shared_ptr<Driver>> all;
  for (const std::weak_ptr<Driver>& entry : TheDrivers().all) {
    std::shared_ptr<Driver> driver = entry.lock();
    if (driver && !driver->inherited()) all.push_back(std::move(driver));
  }
  return all;
}

void Driver::FinishForGood() {
  TheDrivers().exiting = true;
  Finish(All());
}

void Driver::Finish(const std::vector<std::shared_ptr<Driver>>& drivers,
                    bool failed) {
  const absl::Cleanup close = [&] {
    for (const auto& driver : drivers) driver->Close();
  };
  if (failed) return;
  std::vector<Driver*> busy;
  for (const auto& driver : drivers) {
    if (driver->inherited()) continue;
    driver->CallSlowly([&pending = driver->pending_] {
      for (Pending* op = pending.front(); op != nullptr;
           op = pending.next(op)) {
        op->delays_close = op->outgoing();
      }
    });
    busy.push_back(driver.get());
  }
  const Instant start = Now();
  for (Instant moved = start;;) {
    std::erase_if(busy, [start](Driver* driver) {
      if (!driver->Draining()) return true;
      if (Now() < After(driver->owner_->close_timeout, start)) return false;
      Log(absl::LogSeverity::kError,
          "a worker is closing, and cancels sends, gets or puts that have not "
          "ended within close_timeout");
      return true;
    });
    if (busy.empty()) return;
    for (const Driver* driver : busy)
      moved = std::max<Instant>(moved, driver->last_event_);
    for (const auto& driver : drivers) {
      const bool idle = std::ranges::count(busy, driver.get()) == 0;
      if (idle && Now() > After(kMutualGrace, moved)) driver->Close();
    }
    Unlocked([] { return poll(nullptr, 0, /*timeout=*/1); });
    if (PyErr_CheckSignals() != 0) nb::raise_python_error();
  }
}

bool Driver::Draining() {
  return CallSlowly([this] {
    Pending* op = pending_.front();
    while (op != nullptr && !op->delays_close) op = pending_.next(op);
    return op != nullptr;
  });
}

void Driver::Close() {
  if (inherited()) return;
  const WithoutGil released;
  const std::lock_guard once(closing_);
  stopping_ = true;
  eventfd_write(bell_.get(), 1);
  if (thread_.joinable()) thread_.join();
  const std::lock_guard guard(*this);
  worker_ = Worker();
}

void Driver::CancelUsersOf(const Region& region) {
  for (Pending* op = pending_.front(); op != nullptr;) {
    Pending* const user = std::exchange(op, pending_.next(op));
    if (user->Uses(region)) user->Stop();
  }
}

void Driver::CheckProcess() const {
  if (inherited()) RaiseInherited();
}

bool Driver::TryLock() {
  if (mutex_.try_lock()) return true;
  ++wanting_;
  bool locked = false;
  for (const Instant end = After(kShortWait); !locked && Now() < end;) {
    locked = mutex_.try_lock();
  }
  --wanting_;
  return locked;
}

void Driver::lock() {
  if (mutex_.try_lock()) return;
  ++wanting_;
  mutex_.lock();
  --wanting_;
}

// Any use of the worker undoes its Arm.
void Driver::unlock() {
  called_.store(true, std::memory_order_relaxed);
  mutex_.unlock();
  Wake(Rest::kArmed);
}

void Driver::Wake(Rest from) {
  if (rest_ == from && rest_.compare_exchange_strong(from, Rest::kAwake)) {
    eventfd_write(bell_.get(), 1);
  }
}

void Driver::AddSleeper() {
  ++sleepers_;
  Wake(Rest::kStandingBy);
}

// A mutex is not fair: one who polls would take it again before any waiter.
void Driver::GiveWay() {
  constexpr int kMostYields = 20;
  mutex_.unlock();
  for (int yields = 0; yields < kMostYields; ++yields) {
    if (wanting_ == 0 && mutex_.try_lock()) return;
    yielder_.Yield();
  }
  lock();
}

// Returns whether it stopped for being idle. Unless `eager`, it spins only
// after an event.
bool Driver::Spin(absl::FunctionRef<bool()> finished, Instant deadline,
                  bool eager) {
  for (Instant idle_since = 0;;) {
    const bool busy = worker_.Progress() > 0;
    if (finished()) return false;
    const Instant now = Now();
    if (now >= deadline) return false;
    if (busy) last_event_.store(now, std::memory_order_relaxed);
    eager |= busy;
    if (busy || idle_since == 0) idle_since = now;
    if (!busy && (!eager || now >= After(spin_, idle_since))) return true;
    if (now >= After(kSelfishSpin, idle_since)) {
      if (!yielder_.crowded(now)) {
        mutex_.unlock();
        yielder_.Yield();
        lock();
      } else if (spin_ != absl::InfiniteDuration()) {
        return true;
      }
    }
    if (wanting_ > 0) GiveWay();
  }
}

void Driver::Drive(absl::FunctionRef<bool()> finished, Instant deadline) {
  if (driving_.exchange(true)) return;
  {
    const std::lock_guard guard(*this);
    Wake(Rest::kArmed);
    Spin(finished, deadline, /*eager=*/true);
  }
  driven_.store(true, std::memory_order_relaxed);
  driving_ = false;
  Wake(Rest::kDozing);
  if (sleepers_ > 0) Wake(Rest::kStandingBy);
}

void Driver::StandBy(Rest rest) {
  rest_ = rest;
  const bool dozing = rest == Rest::kDozing;
  const bool needed = !driving_ && (dozing || sleepers_ > 0);
  pollfd bell = {bell_.get(), POLLIN, 0};
  eventfd_t ignored;
  if (!needed && poll(&bell, 1, dozing ? -1 : kStandByMilliseconds) > 0) {
    eventfd_read(bell.fd, &ignored);
  }
  rest_ = Rest::kAwake;
}

void Driver::Run() {
  pthread_setname_np(pthread_self(), "weft-worker");
  const auto relieved = [this] { return stopping_ || driving_; };
  while (!stopping_) {
    const bool driven = driven_.exchange(false);
    if (driving_ || (driven && sleepers_ == 0)) {
      StandBy(driven ? Rest::kStandingBy : Rest::kDozing);
      continue;
    }
    lock();
    const bool idle = Spin(relieved, kNever, /*eager=*/false);
    // While calls keep coming, each would have to wake an armed thread.
    const bool stand_by = idle && called_.exchange(false) && sleepers_ == 0;
    const bool armed = idle && !stand_by && worker_.Arm();
    if (armed) rest_ = Rest::kArmed;
    std::array<pollfd, 2> events = {
        {{bell_.get(), POLLIN, 0}, {worker_.fd(), POLLIN, 0}}};
    mutex_.unlock();
    if (stand_by) StandBy(Rest::kStandingBy);
    if (!armed) continue;
    poll(events.data(), events.size(), -1);
    rest_ = Rest::kAwake;
    eventfd_t ignored;
    if (events[0].revents != 0) eventfd_read(bell_.get(), &ignored);
  }
}

}  // namespace weft::python
