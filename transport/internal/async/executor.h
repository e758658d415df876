// The part of a worker that operations need: their memory, the queue of
// callbacks that are due, and timers. It knows no backend, and lives until the
// last operation does, which can be after the Worker.

#ifndef WEFT_TRANSPORT_INTERNAL_ASYNC_EXECUTOR_H_
#define WEFT_TRANSPORT_INTERNAL_ASYNC_EXECUTOR_H_

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "absl/time/time.h"
#include "weft/transport/internal/async/timers.h"
#include "weft/transport/internal/base/block_pool.h"
#include "weft/transport/internal/base/fork.h"
#include "weft/transport/internal/base/list.h"

namespace weft::internal {

// User code that runs from the worker's progress. Destroying a waiter that is
// due takes it off the queue.
class Waiter : public ListNode<Waiter> {
 public:
  virtual void Run() = 0;
  // Called in place of Run when a dead worker's callbacks start each other
  // without end.
  virtual void Abandon() {}

 protected:
  ~Waiter() = default;
};

// A pending operation, as the executor sees it. The list node is for whichever
// queue it waits on.
class Cancellable : public ListNode<> {
 public:
  virtual void Cancel() = 0;

 protected:
  ~Cancellable() = default;
};

class Executor {
 public:
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  // For memory whose owner keeps the executor alive by other means.
  BlockPool& pool() { return pool_; }
  // Pooled memory. Each block keeps the executor alive.
  void* Allocate(size_t size) {
    AddRef();
    return pool_.Allocate(size);
  }
  void Free(void* block, size_t size) {
    pool_.Free(block, size);
    Unref();
  }
  template <class T, class... Args>
  T* New(Args&&... args) {
    static_assert(alignof(T) <= BlockPool::kAlignment);
    return new (Allocate(sizeof(T))) T(std::forward<Args>(args)...);
  }
  template <class T>
  void Delete(T* object) {
    object->~T();
    Free(object, sizeof(T));
  }
  // T's first base is OpState. It frees itself with its last reference.
  template <class T, class... Args>
  T* NewOp(Args&&... args) {
    T* op = New<T>(std::forward<Args>(args)...);
    op->set_block_size(sizeof(T));
    return op;
  }

  // Runs `waiter` in the next progress. Once the worker is dead, runs it now.
  void Schedule(Waiter* waiter) {
    ready_.PushBack(waiter);
    if (phase_ == Phase::kDead) [[unlikely]] {
      RunLastWaiters();
    }
  }

  // For a pending operation that belongs to no endpoint or listener: cancels it
  // when the worker dies, which may be now.
  void Adopt(Cancellable* op);

  Timers& timers() { return timers_; }
  bool alive() const { return phase_ == Phase::kAlive && !inherited(); }
  bool inherited() const { return stamp_.inherited(); }
  // Whether the worker's progress, and so maybe a callback, is on the stack.
  bool running() const { return running_; }
  // Whether some endpoint holds output that a Wait must send.
  bool packed_output() const { return packed_output_; }

  void SendPackedNow() {
    if (packed_output_) Drive(/*done=*/true, {});
  }
  // Sends what is packed, then progresses until `done` is true or time is up.
  virtual void Drive(const bool& done, absl::Duration timeout) = 0;

  void AddRef() { ++references_; }
  void Unref() {
    if (--references_ == 0) Destroy();
  }

 protected:
  Executor();
  virtual ~Executor();

  // Runs the waiters that are due now, but none that they make due.
  int RunWaiters();
  bool has_waiters() const { return !ready_.empty(); }

  // The worker's death: between these two, the subclass ends its operations.
  void BeginShutdown() { phase_ = Phase::kDying; }
  void FinishShutdown();

  bool running_ = false;
  bool packed_output_ = false;

 private:
  enum class Phase : uint8_t { kAlive, kDying, kDead };

  void RunLastWaiters();
  void Destroy();

  Phase phase_ = Phase::kAlive;
  bool draining_ = false;
  ForkStamp stamp_;
  size_t references_ = 1;
  BlockPool pool_;
  List<Waiter, Waiter> ready_;
  List<Cancellable> adopted_;
  Timers timers_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_ASYNC_EXECUTOR_H_
