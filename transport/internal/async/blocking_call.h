// The parts of WorkerThread::Run.

#ifndef WEFT_TRANSPORT_INTERNAL_ASYNC_BLOCKING_CALL_H_
#define WEFT_TRANSPORT_INTERNAL_ASYNC_BLOCKING_CALL_H_

#include <memory>
#include <type_traits>

#include "absl/base/config.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/notification.h"
#include "weft/transport/internal/async/task_promise.h"
#include "weft/transport/op.h"

#ifdef ABSL_HAVE_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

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

// Notifies when it is destroyed, so that a function which holds it releases
// the caller whether it runs or is discarded.
//
// A system's Abseil is built without ThreadSanitizer, which has to be told that
// a notification orders the two threads.
struct Notifier {
  void operator()(absl::Notification* done) const {
#ifdef ABSL_HAVE_THREAD_SANITIZER
    __tsan_release(done);
#endif
    done->Notify();
  }
};
using NotifyOnDrop = std::unique_ptr<absl::Notification, Notifier>;

inline void WaitForDrop(absl::Notification& done) {
  done.WaitForNotification();
#ifdef ABSL_HAVE_THREAD_SANITIZER
  __tsan_acquire(&done);
#endif
}

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_ASYNC_BLOCKING_CALL_H_
