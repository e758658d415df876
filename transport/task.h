// Coroutines that run on a worker.
//
//   Task<absl::Status> Echo(Endpoint peer) {
//     absl::StatusOr<Message> message = co_await peer.Recv();
//     if (!message.ok()) co_return message.status();
//     co_return co_await peer.Send(std::move(message->bytes));
//   }
//
//   absl::Status status = Spawn(worker, Echo(std::move(peer))).Wait();
//
// A task can await an Op or another Task; for anything else, use a Promise. An
// operation that is already done does not suspend it: to let others run, await
// worker.Sleep(absl::ZeroDuration()). Awaiting never grows the stack.
//
// References and views among the parameters must outlive the task, and so must
// a lambda that is a coroutine and has captures.

#ifndef WEFT_TRANSPORT_TASK_H_
#define WEFT_TRANSPORT_TASK_H_

#include <utility>

#include "weft/transport/internal/async/task_promise.h"
#include "weft/transport/op.h"
#include "weft/transport/worker.h"

namespace weft {

// A coroutine that has not started. It starts when it is spawned, or awaited by
// another task, which gets its T or its exception.
template <class T>
class [[nodiscard]] Task {
 public:
  using promise_type = internal::TaskPromise<T>;

  // Spawning or awaiting an empty task ends the Op with FailedPrecondition.
  Task() = default;
  explicit operator bool() const { return frame_ != nullptr; }

 private:
  friend struct internal::TaskAccess;
  explicit Task(internal::TaskReturn<T>* frame) : frame_(frame) {}

  internal::FrameOwner<internal::TaskReturn<T>> frame_;
};

// Starts `task` in the worker's next progress. Task<void> and Task<Status> give
// an Op<void>; Task<T> and Task<StatusOr<T>> give an Op<T>. An exception that
// leaves the task ends the Op with Unknown. Has the worker's thread rule.
//
// When the Op is cancelled, dropped or timed out, or the worker dies, the task
// is destroyed where it waits, before that call returns. It does not resume,
// but its variables' destructors run, so every operation that it holds is
// cancelled. A task that cancels itself runs on to its next co_await.
template <class T>
Op<internal::Unwrapped<T>> Spawn(Worker& worker, Task<T> task) {
  if (!worker) return {};
  return internal::SpawnOn(*internal::ExecutorOf(worker), "Spawn",
                           std::move(task));
}

}  // namespace weft

#endif  // WEFT_TRANSPORT_TASK_H_
