// Two operations as one: done when both are, with the first's error, or else
// the second's.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_BOTH_OPS_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_BOTH_OPS_H_

#include <utility>

#include "absl/status/status.h"
#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/session/session_op.h"
#include "weft/transport/op.h"

namespace weft::internal {

class BothOps final : public SessionOp, private Waiter {
 public:
  BothOps(Connection& connection, const char* name, Op<void> first,
          Op<void> second)
      : SessionOp(connection.session(), name),
        keep_(&connection),
        first_(std::move(first)),
        second_(std::move(second)) {
    Run();
  }

 private:
  void Run() override {
    OpState& first = *OpAccess::State(first_);
    OpState& second = *OpAccess::State(second_);
    if (!first.done()) return first.Notify(this);
    if (!second.done()) return second.Notify(this);
    if (first.unseen()) MarkUnseen();
    Finish(first.status().ok() ? second.status() : first.status());
  }

  void OnTimeout(const absl::Status& error) override {
    session_.NoteTimeout(error);
  }

  // It is too late to stop a notice that has left. One that is still held will
  // leave, so the caller must not think that the peer knows nothing.
  void Hurry() override {
    const OpState& first = *OpAccess::State(first_);
    const OpState& second = *OpAccess::State(second_);
    if (!first.done() || !first.status().ok() || second.linked() ||
        !second.status().ok()) {
      return;
    }
    OpAccess::State(first_)->Forget(this);
    OpAccess::State(second_)->Forget(this);
    Waiter::Unlink();
    std::move(second_).Detach();
    Finish();
  }

  // The second goes first, or a notice could follow a put that was cut short.
  void Withdraw() override {
    second_ = {};
    OpState& first = *OpAccess::State(first_);
    first.Forget(this);
    first.Cancel();
    if (first.unseen()) MarkUnseen();
    Waiter::Unlink();
  }

  // Only now has the user seen how the first has failed.
  void OnSeen() override {
    if (detached()) OnDetached();
    first_ = {};
  }
  void OnDetached() override { OpAccess::State(first_)->Disregard(); }

  Ref<Connection> keep_;  // This ends a progress later than its parts do.
  Op<void> first_;
  Op<void> second_;
};

inline Op<void> Both(Connection& connection, const char* name, Op<void> first,
                     Op<void> second) {
  return OpAccess::Wrap<void>(connection.session().loop().NewOp<BothOps>(
      connection, name, std::move(first), std::move(second)));
}

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_BOTH_OPS_H_
