// What stands behind an Op. Each kind of operation derives from OpState.

#ifndef WEFT_TRANSPORT_INTERNAL_ASYNC_OP_STATE_H_
#define WEFT_TRANSPORT_INTERNAL_ASYNC_OP_STATE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/transport/internal/async/executor.h"

namespace weft::internal {

absl::Status EmptyError();
absl::Status NestedWaitError();

// Made by Executor::NewOp with one reference, which is the Op's. Ending takes
// it off the queue that it waits on.
class OpState : public Cancellable {
 public:
  // `name` is a literal, for messages.
  explicit OpState(Executor& executor, const char* name = "operation")
      : executor_(executor), name_(name) {}
  virtual ~OpState() = default;

  Executor& executor() const { return executor_; }
  const char* name() const { return name_; }
  bool done() const { return done_; }
  const absl::Status& status() const { return status_; }
  // The T of an Op<T> that ended OK.
  void* value() const { return value_; }

  // Ends the operation, unless it has ended. Runs no user code. A detached
  // operation may be gone on return.
  void Finish() {
    if (done_) return;
    done_ = true;
    Unlink();
    if (timeout_ != nullptr) StopTimeout();
    if (waiter_ != nullptr) {
      executor_.Schedule(std::exchange(waiter_, nullptr));
    } else if (detached_) {
      Unref();
    }
  }
  void Finish(absl::Status status) {
    if (done_) return;
    status_ = std::move(status);
    Finish();
  }

  // Ends a pending operation as Cancelled or DeadlineExceeded.
  void Cancel(absl::StatusCode code);
  void Cancel() final { Cancel(absl::StatusCode::kCancelled); }

  // Has `waiter` run once the operation is done. Replaces any earlier waiter.
  void Notify(Waiter* waiter) {
    if (done_) return executor_.Schedule(waiter);
    waiter_ = waiter;
  }
  // Unless another has replaced it.
  void Forget(const Waiter* waiter) {
    if (waiter_ == waiter) waiter_ = nullptr;
  }

  void AddRef() { ++references_; }
  void Unref() {
    if (--references_ == 0) Destroy();
  }

  // For Op.
  void Drop() {
    if (!done_) [[unlikely]] {
      waiter_ = nullptr;
      Cancel();
    }
    Unref();
  }
  void Detach() {
    if (done_) return Unref();
    detached_ = true;
  }
  // False if the call is nested in the worker's progress.
  bool Wait(absl::Duration timeout) {
    if (executor_.running()) return false;
    WaitFor(timeout);
    if (!done_) Cancel(absl::StatusCode::kDeadlineExceeded);
    return true;
  }
  void WaitFor(absl::Duration timeout) {
    if ((!done_ || executor_.packed_output()) && !executor_.running()) {
      executor_.Drive(done_, timeout);
    }
  }
  void SetTimeout(absl::Duration timeout);

  // For Executor.
  void set_block_size(size_t size) { size_ = static_cast<uint32_t>(size); }

 protected:
  void set_value(void* value) { value_ = value; }

  // Called by Cancel, while the operation is still pending and on its queue:
  // lets go of the caller's buffers. Any Finish from in here is overruled.
  virtual void Withdraw() {}
  // The operation and its peer, for messages.
  virtual std::string Describe() const { return name_; }

 private:
  class Timeout;
  void StopTimeout();
  void Destroy();

  Executor& executor_;
  const char* name_;
  absl::Status status_;
  void* value_ = nullptr;
  Waiter* waiter_ = nullptr;
  Timeout* timeout_ = nullptr;
  uint32_t references_ = 1;
  uint32_t size_ = 0;
  bool done_ = false;
  bool detached_ = false;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_ASYNC_OP_STATE_H_
