// A thread that keeps a worker progressing, so that peers are served while the
// rest of the program does something else.
//
//   Endpoint peer;  // Declared first, so destroyed after the thread has ended.
//   WorkerThread thread = *WorkerThread::Start(*transport->CreateWorker());
//   peer = *thread.Run([&](Worker& w) { return w.Connect(address); });
//   thread.Run([&](Worker&) { return peer.Send(handle.PackKey()); });
//
// While the thread runs, all that came from its worker belongs to it: use and
// destroy endpoints, listeners, keys and Ops only inside Post and Run.

#ifndef WEFT_TRANSPORT_WORKER_THREAD_H_
#define WEFT_TRANSPORT_WORKER_THREAD_H_

#include <concepts>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "weft/transport/internal/async/blocking_call.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/op.h"
#include "weft/transport/task.h"
#include "weft/transport/worker.h"

namespace weft {
namespace internal {
struct ThreadState;
void Release(ThreadState* state);
}  // namespace internal

// Post and Run may be called from any number of threads.
class WorkerThread {
 public:
  // The worker may already have endpoints. When idle, the thread sleeps as
  // WaitForEvents does. ResourceExhausted if no thread can be made.
  static absl::StatusOr<WorkerThread> Start(Worker worker);

  // The destructor lets the posted functions run, destroys the worker on its
  // thread, and joins it. On that thread itself, it does not wait.
  WorkerThread() = default;
  explicit operator bool() const { return state_ != nullptr; }

  // Runs `function` from the worker's progress, in order, and returns at once.
  void Post(absl::AnyInvocable<void(Worker&)> function);

  // Posts `function` and blocks until it has run and, if it returns an Op or a
  // Task, until that has ended too. Gives a Status or a StatusOr, as Spawn
  // does. FailedPrecondition on the worker's own thread.
  template <std::invocable<Worker&> Function>
  auto Run(Function function) {
    using Returned = std::decay_t<std::invoke_result_t<Function&, Worker&>>;
    using Outcome = Result<internal::Unwrapped<internal::Awaited<Returned>>>;
    if (absl::Status status = CheckMayBlock(); !status.ok()) {
      return Outcome(std::move(status));
    }
    const auto call = [&](Worker& worker) { return function(worker); };
    std::optional<Outcome> outcome;
    absl::Notification done;
    Post([&, token = internal::NotifyOnDrop(&done)](Worker& worker) mutable {
      Spawn(worker, internal::CallAndAwait<Returned, Worker>(call, worker))
          .Then([&outcome, token = std::move(token)](Outcome result) {
            outcome.emplace(std::move(result));
          });
    });
    internal::WaitForDrop(done);
    if (!outcome) return Outcome(absl::CancelledError("Run: the thread ended"));
    return *std::move(outcome);
  }

 private:
  explicit WorkerThread(internal::ThreadState* state) : state_(state) {}
  absl::Status CheckMayBlock() const;

  internal::Owner<internal::ThreadState> state_;
};

}  // namespace weft

#endif  // WEFT_TRANSPORT_WORKER_THREAD_H_
