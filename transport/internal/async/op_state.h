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

// A waiter beside the operation's own, of which there can be any number. It
// must stop watching before the operation is destroyed.
class Watcher : public Waiter {
 public:
  void StopWatching() {
    Unlink();
    if (link_ == nullptr) return;
    if (next_ != nullptr) next_->link_ = link_;
    *std::exchange(link_, nullptr) = next_;
  }

 protected:
  ~Watcher() { StopWatching(); }

 private:
  friend class OpState;

  // Called from within the operation's Finish.
  virtual void OnEnd(Executor& executor) { executor.Schedule(this); }

  Watcher* next_ = nullptr;
  Watcher** link_ = nullptr;  // What points here.
};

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
  // What Op::done gives. Sends that wait to be packed have ended for Weft, but
  // not yet for the user. In a forked child, nothing is pending.
  bool seems_done() const { return ended() || executor_.inherited(); }
  bool ended() const { return done_ && !packed_; }
  // Whether nobody will look at its result.
  bool detached() const { return detached_ || disregarded_; }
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
    if (watchers_ != nullptr) [[unlikely]] {
      WakeWatchers();
    }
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
  // The same as Notify, for one that is pending, but it replaces nobody.
  void Watch(Watcher& watcher);

  void AddRef() { ++references_; }
  void Unref() {
    if (--references_ == 0) Destroy();
  }

  // For Op.
  void Drop() {
    if (!done_ || unseen_) [[unlikely]] {
      Abandon();
    }
    Unref();
  }
  void Detach() {
    detached_ = true;
    done_ ? Drop() : OnDetached();
  }
  // For a part of an operation that is detached, which still holds it.
  void Disregard() {
    disregarded_ = true;
    See();
  }
  // Cancels it as its user, who thus knows of the end.
  void CancelKnowingly();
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

  // For the state that packed sends share.
  void set_packed(bool packed) { packed_ = packed; }
  // Whether it has failed, and others wait for the user to learn of that.
  bool unseen() const { return unseen_; }

  // For Executor.
  void set_block_size(size_t size) { size_ = static_cast<uint32_t>(size); }

 protected:
  void set_value(void* value) { value_ = value; }

  // The error that it will end with, unless it is cancelled first.
  void set_status(absl::Status status) { status_ = std::move(status); }
  // Has OnSeen called once the user has taken the result, or given it up.
  void MarkUnseen() { unseen_ = true; }
  virtual void OnSeen() {}
  // Called if it is detached while it is pending.
  virtual void OnDetached() {}

  // Called first by Cancel: may end an operation that is too late to stop.
  virtual void Hurry() {}
  virtual void OnTimeout(const absl::Status& /*error*/) {}
  // Called by Cancel, while the operation is still pending and on its queue:
  // lets go of the caller's buffers. Any Finish from in here is overruled.
  virtual void Withdraw() {}
  // The operation and its peer, for messages.
  virtual std::string Describe() const { return name_; }

 private:
  class Timeout;
  void StopTimeout();
  void WakeWatchers();
  void Abandon();
  void See();
  void Destroy();

  Executor& executor_;
  const char* name_;
  absl::Status status_;
  void* value_ = nullptr;
  Waiter* waiter_ = nullptr;
  Watcher* watchers_ = nullptr;
  Timeout* timeout_ = nullptr;
  uint32_t references_ = 1;
  uint32_t size_ = 0;
  bool done_ = false;
  bool unseen_ = false;
  bool detached_ = false;
  bool disregarded_ = false;
  bool packed_ = false;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_ASYNC_OP_STATE_H_
