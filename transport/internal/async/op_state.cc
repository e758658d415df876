#include "weft/transport/internal/async/op_state.h"

#include <cstddef>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/transport/internal/async/timers.h"
#include "weft/transport/internal/base/ref.h"

namespace weft::internal {

absl::Status EmptyError() {
  return absl::FailedPreconditionError(
      "the handle is empty: it was never set, was moved from, or was "
      "inherited across a fork");
}

absl::Status NestedWaitError() {
  return absl::FailedPreconditionError(
      "Wait was called from one of the worker's own callbacks or coroutines; "
      "use Then or co_await there");
}

class OpState::Timeout final : public Timer {
 public:
  explicit Timeout(OpState& op) : op_(op) {}
  void Fire() override { op_.Cancel(absl::StatusCode::kDeadlineExceeded); }

 private:
  OpState& op_;
};

void OpState::Cancel(absl::StatusCode code) {
  if (done_) return;
  if (executor_.inherited()) {
    // Its queue and its timer are the parent's, so it is never destroyed.
    AddRef();
    status_ = EmptyError();
    done_ = true;
    return;
  }
  const Ref<OpState> keep(this);
  Hurry();
  if (done_) return;
  const char* why = !executor_.alive() ? ": the worker was destroyed"
                    : code == absl::StatusCode::kCancelled ? ": cancelled"
                                                           : ": timed out";
  absl::Status status(code, Describe() + why);
  if (code == absl::StatusCode::kDeadlineExceeded) OnTimeout(status);
  // Withdraw may abort the endpoint, which ends all its operations. Looking
  // done meanwhile keeps this one's own reason.
  done_ = true;
  Withdraw();
  done_ = false;
  Finish(std::move(status));
}

void OpState::CancelKnowingly() {
  if (packed_) return executor_.SendPackedNow();
  const Ref<OpState> keep(this);
  Cancel();
  See();
}

void OpState::Abandon() {
  waiter_ = nullptr;
  Cancel();
  See();
}

void OpState::See() {
  if (std::exchange(unseen_, false) && !executor_.inherited()) OnSeen();
}

void OpState::Watch(Watcher& watcher) {
  watcher.next_ = std::exchange(watchers_, &watcher);
  watcher.link_ = &watchers_;
  if (watcher.next_ != nullptr) watcher.next_->link_ = &watcher.next_;
}

void OpState::WakeWatchers() {
  while (Watcher* const watcher = watchers_) {
    watcher->StopWatching();
    watcher->OnEnd(executor_);
  }
}

void OpState::SetTimeout(absl::Duration timeout) {
  if (done_) return;  // A packed send.
  const Instant deadline = After(timeout);
  if (deadline >= (timeout_ == nullptr ? kNever : timeout_->deadline())) return;
  if (timeout_ == nullptr) timeout_ = executor_.New<Timeout>(*this);
  executor_.timers().Start(*timeout_, deadline);
}

void OpState::StopTimeout() {
  executor_.Delete(std::exchange(timeout_, nullptr));
}

void OpState::Destroy() {
  Executor& executor = executor_;
  const size_t size = size_;
  this->~OpState();
  executor.Free(this, size);
}

}  // namespace weft::internal
