#include "weft/transport/worker_thread.h"

#include <pthread.h>

#include <memory>
#include <system_error>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/loop/post_queue.h"
#include "weft/transport/worker.h"

namespace weft {

// The thread owns this, because it can outlive its WorkerThread.
struct internal::ThreadState {
  Worker worker;
  // Others post here, not to `worker`, which the thread empties as it ends.
  std::shared_ptr<PostQueue> post_queue;
  pthread_t thread = {};
  bool stopping = false;
};

namespace {

using internal::ThreadState;

void* ThreadMain(void* argument) {
  const std::unique_ptr<ThreadState> state(static_cast<ThreadState*>(argument));
  pthread_setname_np(pthread_self(), "weft-worker");
  while (!state->stopping) state->worker.WaitForEvents();
  // The last callbacks may still post.
  state->worker = Worker();
  return nullptr;
}

bool IsCurrent(pthread_t thread) {
  return pthread_equal(thread, pthread_self()) != 0;
}

}  // namespace

void internal::Release(ThreadState* state) {
  const pthread_t thread = state->thread;
  const std::shared_ptr<PostQueue> post_queue = state->post_queue;
  post_queue->Post([state] { state->stopping = true; });
  if (IsCurrent(thread)) {
    pthread_detach(thread);
  } else {
    pthread_join(thread, nullptr);
  }
}

absl::StatusOr<WorkerThread> WorkerThread::Start(Worker worker) {
  if (!worker) return internal::EmptyError();
  auto state = std::make_unique<ThreadState>();
  state->post_queue = internal::PostQueueOf(worker);
  state->worker = std::move(worker);
  // Not std::thread, whose only way to fail is an exception.
  if (const int error =
          pthread_create(&state->thread, nullptr, ThreadMain, state.get())) {
    return absl::ResourceExhaustedError(
        "WorkerThread::Start: cannot create a thread: " +
        std::generic_category().message(error));
  }
  return WorkerThread(state.release());
}

void WorkerThread::Post(absl::AnyInvocable<void(Worker&)> function) {
  if (state_ == nullptr) return;
  state_->post_queue->Post(
      [&worker = state_->worker, function = std::move(function)]() mutable {
        function(worker);
      });
}

absl::Status WorkerThread::CheckMayBlock() const {
  if (state_ == nullptr) return internal::EmptyError();
  if (!IsCurrent(state_->thread)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "Run was called on the worker's own thread, where it would wait for "
      "ever; use Post or Spawn there");
}

}  // namespace weft
