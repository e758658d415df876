// How other threads reach a worker.

#ifndef WEFT_TRANSPORT_INTERNAL_LOOP_POST_QUEUE_H_
#define WEFT_TRANSPORT_INTERNAL_LOOP_POST_QUEUE_H_

#include <atomic>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/base/fork.h"
#include "weft/transport/internal/base/mutex.h"

namespace weft::internal {

// Thread-safe.
class PostQueue {
 public:
  using Function = absl::AnyInvocable<void()>;

  // `event` is a non-blocking eventfd. It is readable while signalled().
  explicit PostQueue(Descriptor event) : event_(std::move(event)) {}

  // Once the queue is closed, destroys `function` and returns false.
  bool Post(Function function);
  void Wake();

  // For the worker.
  bool signalled() const { return signalled_.load(std::memory_order_relaxed); }
  // Swaps the posted functions into `functions`, which is empty.
  void Take(std::vector<Function>& functions);
  void Close();

 private:
  void Signal() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<bool> signalled_ = false;
  const ForkStamp stamp_;
  Mutex mutex_;
  Descriptor event_ ABSL_GUARDED_BY(mutex_);  // Empty once closed.
  std::vector<Function> functions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_LOOP_POST_QUEUE_H_
