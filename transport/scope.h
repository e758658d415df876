// Many operations with one end: none outlives its scope.
//
//   Scope scope(worker);
//   for (const Piece& piece : pieces) {
//     scope.Add(endpoint.Get(piece.local, piece.remote));
//   }
//   absl::Status status = co_await scope.Join();
//
// Declare a scope after the buffers that its operations use, so that it is
// destroyed first.

#ifndef WEFT_TRANSPORT_SCOPE_H_
#define WEFT_TRANSPORT_SCOPE_H_

#include <concepts>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/op.h"
#include "weft/transport/worker.h"

namespace weft {

// Has its worker's thread rule, and may outlive it.
class Scope {
 public:
  explicit Scope(Worker& worker);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  // Cancels the pending operations, whose buffers are then free, and any Join.
  ~Scope();

  // Takes an operation of this worker, and frees it when it ends. Its value is
  // discarded. One that fails does not stop the others.
  template <class T>
  void Add(Op<T> op) {
    Keep(internal::OpAccess::Wrap<void>(internal::OpAccess::Release(op)));
  }

  // The operations that the worker's progress has not yet seen end.
  size_t pending() const { return pending_; }

  // Done when none is pending, with the first failure that no earlier Join has
  // reported. Cancelling it, or its timeout, leaves the operations pending. The
  // scope can be used again.
  Op<void> Join();

 private:
  class Entry;
  void Keep(Op<void> op);
  // Each takes an operation that has ended.
  void Note(Op<void> op);
  void OnEnd(Op<void> op);
  absl::Status TakeFailure();

  internal::Ref<internal::Executor> executor_;
  internal::List<Entry, Scope> entries_;
  internal::List<internal::OpState> joins_;
  size_t pending_ = 0;
  absl::Status failure_;
  // Failed puts, of which the user learns only from the next Join.
  std::vector<Op<void>> unreported_;
};

struct [[nodiscard]] ScopeResult {
  // What the function returned.
  absl::Status function;
  // The first failure of an operation that the function's own Join calls did
  // not report, or why the wait ended early.
  absl::Status operations;
  // For RunManualScope: how many were pending when the function returned.
  size_t left_pending = 0;

  bool ok() const {
    return function.ok() && operations.ok() && left_pending == 0;
  }
};

// Calls `function`, an absl::Status(Scope&), then drives the worker until all
// that it added has ended: also after an error or an exception, which goes on.
// The function's own variables are gone by then, so they cannot be buffers.
//
// After `timeout` of waiting it cancels the rest, with DeadlineExceeded. In the
// worker's callbacks and tasks it cannot wait: it cancels, with
// FailedPrecondition.
template <std::invocable<Scope&> Function>
ScopeResult RunScope(Worker& worker, Function&& function,
                     absl::Duration timeout = absl::InfiniteDuration()) {
  ScopeResult result;
  {
    Scope scope(worker);
    const absl::Cleanup join = [&] {
      result.operations = scope.Join().Wait(timeout);
    };
    result.function = std::forward<Function>(function)(scope);
  }
  return result;
}

// RunScope for a function that means to finish its operations itself, with Join
// or by progressing. Those that it leaves are still waited for, but the result
// counts them and is not ok().
template <std::invocable<Scope&> Function>
ScopeResult RunManualScope(Worker& worker, Function&& function,
                           absl::Duration timeout = absl::InfiniteDuration()) {
  size_t left_pending = 0;
  ScopeResult result = RunScope(
      worker,
      [&](Scope& scope) {
        absl::Status status = std::forward<Function>(function)(scope);
        left_pending = scope.pending();
        return status;
      },
      timeout);
  result.left_pending = left_pending;
  return result;
}

}  // namespace weft

#endif  // WEFT_TRANSPORT_SCOPE_H_
