// The parts of WorkerThread::Run.

#ifndef WEFT_TRANSPORT_INTERNAL_ASYNC_BLOCKING_CALL_H_
#define WEFT_TRANSPORT_INTERNAL_ASYNC_BLOCKING_CALL_H_

#include <condition_variable>
#include <memory>
#include <mutex>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "weft/transport/internal/async/task_promise.h"
#include "weft/transport/op.h"

namespace weft::internal {

// What a function's return value comes to, once awaited if it can be.
template <class Returned>
struct Await {
  using Type = Returned;
};
template <class T>
struct Await<Op<T>> {
  using Type = Result<T>;
};
template <class T>
struct Await<Task<T>> {
  using Type = T;
};
template <class Returned>
using Awaited = typename Await<Returned>::Type;

// The function's type is erased because g++ 12 warns of a lambda's type in the
// frame of a coroutine that is defined in a header.
template <class Returned, class Argument>
Task<Awaited<Returned>> CallAndAwait(
    absl::FunctionRef<Returned(Argument&)> function, Argument& argument) {
  if constexpr (std::is_same_v<Awaited<Returned>, Returned>) {
    co_return function(argument);
  } else {
    co_return co_await function(argument);
  }
}

// Blocks a thread until a token is destroyed, so that a function which holds
// the token releases the thread whether it runs or is discarded.
class CallGate {
  struct Opener {
    // Notifies under the lock: the gate dies as soon as Wait returns.
    void operator()(CallGate* gate) const {
      const std::lock_guard lock(gate->mutex_);
      gate->open_ = true;
      gate->opened_.notify_one();
    }
  };

 public:
  using Token = std::unique_ptr<CallGate, Opener>;

  Token token() { return Token(this); }
  void Wait() {
    std::unique_lock lock(mutex_);
    opened_.wait(lock, [this] { return open_; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable opened_;
  bool open_ = false;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_ASYNC_BLOCKING_CALL_H_
