// An Op that you complete, from any thread: the bridge from other code.
//
//   auto [promise, op] = MakePromise<size_t>(worker);
//   disk.Read(block, [promise = std::move(promise)](size_t count) mutable {
//     promise.Set(count);
//   });
//   absl::StatusOr<size_t> count = co_await std::move(op);

#ifndef WEFT_TRANSPORT_PROMISE_H_
#define WEFT_TRANSPORT_PROMISE_H_

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "weft/transport/internal/loop/promised_op.h"
#include "weft/transport/op.h"
#include "weft/transport/worker.h"

namespace weft {

// May move to any thread, and may outlive its Op and its worker. Destroying one
// that was not set ends the Op with Cancelled.
template <class T>
class Promise {
 public:
  Promise() = default;
  Promise(Promise&&) noexcept = default;
  Promise& operator=(Promise&& other) noexcept {
    const Promise dropped(std::exchange(link_, std::move(other.link_)));
    return *this;
  }
  ~Promise() {
    if (link_) Set(absl::CancelledError("Promise: destroyed without a result"));
  }
  explicit operator bool() const { return link_ != nullptr; }

  // Wakes the worker, whose next progress ends the Op, and leaves the promise
  // empty. If the Op has ended or the promise is empty, discards `result`.
  void Set(Result<T> result) {
    const Link link = std::move(link_);
    if (link == nullptr) return;
    link->queue->Post([link, result = std::move(result)]() mutable {
      if (link->op != nullptr) link->op->Complete(std::move(result));
    });
  }

 private:
  using Link = std::shared_ptr<internal::PromiseLink<T>>;
  template <class U>
  friend std::pair<Promise<U>, Op<U>> MakePromise(Worker& worker);
  explicit Promise(Link link) : link_(std::move(link)) {}

  Link link_;
};

// Has the worker's thread rule, and so has the Op. Cancelling the Op does not
// stop whoever holds the promise.
template <class T>
std::pair<Promise<T>, Op<T>> MakePromise(Worker& worker) {
  if (!worker) return {};
  internal::Executor& executor = *internal::ExecutorOf(worker);
  auto* op = executor.NewOp<internal::PromisedOp<T>>(
      executor, internal::PostQueueOf(worker));
  executor.Adopt(op);
  return {Promise<T>(op->link()), internal::OpAccess::Wrap<T>(op)};
}

}  // namespace weft

#endif  // WEFT_TRANSPORT_PROMISE_H_
