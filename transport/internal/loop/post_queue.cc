#include "weft/transport/internal/loop/post_queue.h"

#include <sys/eventfd.h>

#include <atomic>
#include <utility>
#include <vector>

#include "weft/transport/internal/base/mutex.h"

namespace weft::internal {

bool PostQueue::Post(Function function) {
  if (stamp_.inherited()) return false;  // The lock may be held for good.
  const MutexLock lock(mutex_);
  if (!event_) return false;
  functions_.push_back(std::move(function));
  Signal();
  return true;
}

void PostQueue::Wake() {
  const MutexLock lock(mutex_);
  if (event_) Signal();
}

void PostQueue::Take(std::vector<Function>& functions) {
  const MutexLock lock(mutex_);
  functions.swap(functions_);
  eventfd_t ignored;
  eventfd_read(event_.get(), &ignored);
  signalled_.store(false, std::memory_order_relaxed);
}

void PostQueue::Close() {
  std::vector<Function> unrun;  // Destroyed after the lock: they may post.
  const MutexLock lock(mutex_);
  unrun.swap(functions_);
  event_ = Descriptor();
}

// Under the lock, so that the flag and the descriptor always agree.
void PostQueue::Signal() {
  if (signalled()) return;
  signalled_.store(true, std::memory_order_relaxed);
  eventfd_write(event_.get(), 1);
}

}  // namespace weft::internal
