#include "weft/transport/internal/async/executor.h"

#include <array>
#include <cstddef>
#include <utility>

#include "weft/transport/internal/base/ref.h"

namespace weft::internal {
namespace {

// A callback that retries on any error would keep a dead worker busy for ever.
constexpr int kMaxLastRounds = 1000;

}  // namespace

Executor::Executor() {
  // A few blocks of each small size, so that the first time a message comes
  // early or a send has to wait, which may be long after warm-up, is free too.
  std::array<void*, 8> blocks;
  for (size_t size = BlockPool::kAlignment; size <= 16 << 10; size *= 2) {
    for (void*& block : blocks) block = pool_.Allocate(size);
    for (void* block : blocks) pool_.Free(block, size);
  }
}

Executor::~Executor() = default;

void Executor::Adopt(Cancellable* op) {
  if (!alive()) return op->Cancel();
  adopted_.PushBack(op);
}

int Executor::RunWaiters() {
  List<Waiter, Waiter> due;
  due.TakeAll(ready_);
  int count = 0;
  for (; !due.empty() && !inherited(); ++count) due.PopFront()->Run();
  return count;
}

void Executor::FinishShutdown() {
  while (Cancellable* op = adopted_.PopFront()) op->Cancel();
  phase_ = Phase::kDead;
  RunLastWaiters();
}

void Executor::RunLastWaiters() {
  if (draining_) return;
  const Ref<Executor> keep(this);
  draining_ = true;
  const bool was_running = std::exchange(running_, true);
  for (int round = 0; round < kMaxLastRounds && has_waiters(); ++round) {
    RunWaiters();
  }
  while (Waiter* waiter = ready_.PopFront()) waiter->Abandon();
  running_ = was_running;
  draining_ = false;
}

void Executor::Destroy() { delete this; }

}  // namespace weft::internal
