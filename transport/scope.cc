#include "weft/transport/scope.h"

#include <utility>

#include "absl/status/status.h"
#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/op.h"
#include "weft/transport/worker.h"

namespace weft {

using internal::OpAccess;
using internal::OpState;

class Scope::Entry final : public internal::Waiter,
                           public internal::ListNode<Scope> {
 public:
  Entry(Scope& scope, Op<void> op) : scope_(scope), op_(std::move(op)) {}

  void Run() override {
    Scope& scope = scope_;
    scope.OnEnd(Dissolve());
  }
  void Abandon() override { Run(); }

  // Dropping the operation can run a task's destructors, and so reach the scope
  // again: the entry must be gone by then.
  Op<void> Dissolve() {
    Op<void> op = std::move(op_);
    --scope_.pending_;
    OpState& state = *OpAccess::State(op);
    state.Forget(this);
    state.executor().Delete(this);
    return op;
  }

 private:
  Scope& scope_;
  Op<void> op_;
};

Scope::Scope(Worker& worker) : executor_(internal::ExecutorOf(worker)) {}

Scope::~Scope() {
  while (Entry* entry = entries_.front()) entry->Dissolve().Cancel();
  while (OpState* join = joins_.PopFront()) join->Cancel();
}

void Scope::Keep(Op<void> op) {
  if (!op || OpAccess::State(op)->done()) return Note(std::move(op));
  OpState& state = *OpAccess::State(op);
  auto* entry = state.executor().New<Entry>(*this, std::move(op));
  entries_.PushBack(entry);
  ++pending_;
  state.Notify(entry);
}

Op<void> Scope::Join() {
  if (!executor_ || executor_->inherited()) return {};
  auto* join = executor_->NewOp<OpState>(*executor_, "Join");
  if (pending_ == 0) {
    executor_->SendPackedNow();
    join->Finish(TakeFailure());
  } else {
    joins_.PushBack(join);
  }
  return OpAccess::Wrap<void>(join);
}

void Scope::Note(Op<void> op) {
  const OpState* const state = OpAccess::State(op);
  failure_.Update(state == nullptr ? internal::EmptyError() : state->status());
  if (state != nullptr && state->unseen()) unreported_.push_back(std::move(op));
}

void Scope::OnEnd(Op<void> op) {
  Note(std::move(op));
  if (pending_ > 0 || joins_.empty()) return;
  const absl::Status failure = TakeFailure();
  while (OpState* join = joins_.front()) join->Finish(failure);
}

absl::Status Scope::TakeFailure() {
  unreported_.clear();
  return std::exchange(failure_, absl::OkStatus());
}

}  // namespace weft
