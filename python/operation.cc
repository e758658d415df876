#include "weft/python/operation.h"

#include <linux/futex.h>
#include <nanobind/nanobind.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdint>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/python/errors.h"
#include "weft/python/interpreter.h"
#include "weft/python/log.h"
#include "weft/python/mailbox.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/clock.h"
#include "weft/transport/op.h"
#include "weft/transport/when_any.h"

namespace weft::python {
namespace {

using internal::After;
using internal::Instant;
using internal::Now;
using internal::OpAccess;
using internal::OpState;

// A signal that lands on another thread, or on a busy one, interrupts nothing.
constexpr absl::Duration kSignalInterval = absl::Milliseconds(50);

// std::atomic::wait has no timeout, and ignores signals.
void SleepWhileZero(std::atomic<uint32_t>& word, Instant deadline) {
  const timespec until = absl::ToTimespec(absl::Nanoseconds(deadline));
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, 0, &until, nullptr,
          FUTEX_BITSET_MATCH_ANY);
}

void WakeAll(std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void PostToken(Mailbox& mailbox, uint64_t token) {
  mailbox.Post([token](nb::list& tokens) { tokens.append(token); });
}

}  // namespace

Operation::Operation(Purpose purpose, Holdings holdings, Taker taker)
    : driver_(holdings.driver().shared_from_this()),
      purpose_(purpose),
      holdings_(std::move(holdings)),
      taker_(std::move(taker)) {}

nb::object Operation::Start(Purpose purpose, Holdings holdings, Taker taker,
                            absl::FunctionRef<Op<void>()> call) {
  holdings.driver().CheckProcess();
  CollectGarbage();
  holdings.Claim();
  Handle handle = {std::unique_ptr<Operation, Drop>(
      new Operation(purpose, std::move(holdings), std::move(taker)))};
  handle->driver_->Call([&] { handle->Begin(call()); });
  if (handle->ended()) handle->LetGo();
  return nb::cast(std::move(handle));
}

void Operation::Begin(Op<void> op) {
  OpState* const state = OpAccess::State(op);
  if (state == nullptr || (state->ended() && state->status().ok() && !taker_)) {
    if (state == nullptr) {
      status_ = absl::FailedPreconditionError(
          "the worker, or what this call was made on, is closed or used up");
    }
    holdings_->Unclaim();
    taken_ = true;
    ended_ = 1;
    return;
  }
  op_ = std::move(op);
  state_ = internal::Ref(state);
  if (state->done()) {
    packed_ = !state->ended();
    return EndIfDone();
  }
  state->Watch(*this);
  driver_->pending().PushBack(static_cast<Pending*>(this));
}

void Operation::EndIfDone() {
  if (ended() || !state_->done()) return;
  StopWatching();
  Pending::Unlink();
  holdings_->Unclaim();
  for (const auto& [mailbox, token] : std::exchange(listeners_, {})) {
    PostToken(*mailbox, token);
    driver_->RemoveSleeper();
  }
  ended_ = 1;
  if (sleepers_ > 0) WakeAll(ended_);
  if (!dropped_) return;
  Discard();
  Courier::Get().garbage.Post(
      [self = std::unique_ptr<Operation>(this)](nb::list&) {});
}

// Nobody will take the result.
void Operation::Discard() {
  const absl::Status& status = state_->status();
  if (status.ok() && purpose_ == Purpose::kTaking) {
    Log(dropped_ ? absl::LogSeverity::kError : absl::LogSeverity::kWarning,
        absl::StrCat(state_->name(),
                     ": nobody kept the operation, so its result is lost"));
  } else if (!status.ok() && (outgoing() || purpose_ == Purpose::kFilling)) {
    // The program knows of what it has cancelled, or closed.
    Log(outgoing() && !absl::IsCancelled(status) ? absl::LogSeverity::kError
                                                 : absl::LogSeverity::kInfo,
        absl::StrCat("an operation that nobody waited for has failed: ",
                     status.message()));
  }
  // So that a flush reports a put's failure.
  if (!taker_) std::move(op_).Detach();
  op_ = {};
  state_ = {};
}

void Operation::Stop() {
  state_->Cancel();
  EndIfDone();
}

void Operation::Dropped() {
  if (driver_->inherited()) return;  // A thread of the parent may have had it.
  if (taken_) return delete this;
  // Once it is marked as dropped, another thread may delete it.
  const std::shared_ptr<Driver> driver = driver_;
  std::shared_ptr<void> owner;
  if (purpose_ == Purpose::kTaking && holdings_) owner = holdings_->TakeOwner();
  const auto settle = [this] {
    if (given_up_ || purpose_ == Purpose::kWatching) op_.Cancel();
    EndIfDone();
    if (ended()) {
      Discard();
      return true;
    }
    dropped_ = true;
    if (!taker_) std::move(op_).Detach();
    return false;
  };
  const bool slow = given_up_ || purpose_ == Purpose::kTaking;
  if (slow ? driver->CallSlowly(settle) : driver->Call(settle)) delete this;
}

void Operation::LetGo() {
  // Another thread may come here while their destructors run.
  const std::optional<Holdings> held = std::move(holdings_);
  holdings_.reset();
}

void Operation::Block(Instant deadline) {
  bool sleeping = false;
  const absl::Cleanup wake = [&] {
    if (!sleeping) return;
    --sleepers_;
    driver_->RemoveSleeper();
  };
  for (;;) {
    driver_->CheckProcess();
    const Instant pause = std::min(deadline, After(kSignalInterval));
    {
      const WithoutGil released;
      if (!sleeping) driver_->Drive([this] { return ended(); }, pause);
      if (ended()) return;
      if (Now() < pause) {
        if (!std::exchange(sleeping, true)) {
          ++sleepers_;
          driver_->AddSleeper();
        }
        SleepWhileZero(ended_, pause);
      }
    }
    if (ended() || Now() >= deadline) return;
    if (PyErr_CheckSignals() != 0) {
      given_up_ = true;
      nb::raise_python_error();
    }
  }
}

bool Operation::WaitFor(absl::Duration timeout) {
  if (!ended()) Block(After(timeout));
  if (!ended()) {
    given_up_ |= purpose_ == Purpose::kTaking && timeout > absl::ZeroDuration();
    return false;
  }
  if (packed_ && !taken_) Take();
  LetGo();
  CollectGarbage();
  return true;
}

void Operation::Take() {
  driver_->Call([this] {
    if (taken_) return;
    state_ = {};
    if (taker_) {
      maker_ = std::make_shared<Maker>();
      status_ = taker_(std::move(op_), *maker_);
    } else {
      status_ = std::move(op_).Take();
    }
    taken_ = true;
  });
  const Taker used = std::exchange(taker_, nullptr);  // It may hold memory.
}

nb::object Operation::Wait(absl::Duration timeout) {
  if (!WaitFor(timeout)) Cancel(absl::StatusCode::kDeadlineExceeded);
  if (!taken_) Take();
  if (!status_.ok()) Raise(ToException(status_, !outgoing()));
  if (const std::shared_ptr<Maker> maker = maker_) {
    nb::object value = (*maker)();
    if (!value_) value_ = std::move(value);
    maker_ = nullptr;
  }
  return value_ ? value_ : nb::none();
}

void Operation::Cancel(absl::StatusCode code) {
  if (!ended()) {
    driver_->CallSlowly([&] {
      if (ended()) return;
      if (code == absl::StatusCode::kCancelled) {
        op_.Cancel();
      } else {
        state_->Cancel(code);
      }
      EndIfDone();
    });
  }
  LetGo();
}

void Operation::SetTimeout(absl::Duration timeout) {
  driver_->Call([&] {
    if (!ended()) op_ = std::move(op_).WithTimeout(timeout);
  });
}

void Operation::Notify(std::shared_ptr<Mailbox> mailbox, uint64_t token) {
  driver_->Call([&] {
    if (ended()) return PostToken(*mailbox, token);
    listeners_.emplace_back(std::move(mailbox), token);
    driver_->AddSleeper();
  });
}

bool Operation::Consumed() {
  if (!receives() || !ended()) return false;
  if (!taken_) Take();
  return status_.ok();
}

nb::object Operation::WhenAny(nb::list ops) {
  std::vector<Operation*> operations;
  for (const nb::handle op : ops) {
    if (!nb::isinstance<Handle>(op)) RaiseType("each of ops", "an Op", op);
    operations.push_back(nb::cast<Handle&>(op).operation.get());
    if (operations.back()->driver_ != operations.front()->driver_) {
      RaiseInvalid("the operations belong to different workers");
    }
  }
  if (operations.empty()) RaiseInvalid("there is no operation to wait for");
  Driver& driver = *operations.front()->driver_;
  for (Operation* operation : operations) {
    operation->given_up_ |= operation->purpose_ == Purpose::kTaking;
  }
  Holdings held(driver);
  held.Keep(std::make_shared<nb::list>(ops));
  const auto watch = [&]() -> Op<size_t> {
    if (!driver.worker()) return {};
    // Stands for those whose results have been taken.
    const Op<void> done = internal::FailedOp<void>(
        *internal::ExecutorOf(driver.worker()), absl::OkStatus());
    std::vector<OpState*> states;
    for (const Operation* operation : operations) {
      states.push_back(operation->state_ ? operation->state_.get()
                                         : OpAccess::State(done));
    }
    return internal::WatchAll(states);
  };
  return python::Start(Purpose::kWatching, std::move(held), watch, kAsItIs,
                       kCast);
}

}  // namespace weft::python
