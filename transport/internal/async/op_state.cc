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
      "the handle is empty: it was never set, or was moved from");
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
  const Ref<OpState> keep(this);
  const char* why = !executor_.alive() ? ": the worker was destroyed"
                    : code == absl::StatusCode::kCancelled ? ": cancelled"
                                                           : ": timed out";
  absl::Status status(code, Describe() + why);
  // Withdraw may abort the endpoint, which ends all its operations. Looking
  // done meanwhile keeps this one's own reason.
  done_ = true;
  Withdraw();
  done_ = false;
  Finish(std::move(status));
}

void OpState::SetTimeout(absl::Duration timeout) {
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
