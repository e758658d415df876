// An operation in progress, and the ways to finish it.
//
//   absl::Status status = endpoint.Put(from, to).Wait();     // block
//   absl::Status status = co_await endpoint.Put(from, to);   // suspend
//   endpoint.Put(from, to).Then([](absl::Status) { ... });   // call back
//
//   Op<void> put = endpoint.Put(from, to);                   // poll
//   while (!put.done()) worker.Progress();
//
// An operation starts in the call that returns it, and ends exactly once. Its
// buffers belong to it until then. Dropping a pending Op cancels it.
//
// An Op shares its worker's thread rule, destruction included. It may outlive
// the worker, which ends it with Cancelled.

#ifndef WEFT_TRANSPORT_OP_H_
#define WEFT_TRANSPORT_OP_H_

#include <coroutine>
#include <type_traits>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/transport/internal/async/op_state.h"

namespace weft {

template <class T>
using Result =
    std::conditional_t<std::is_void_v<T>, absl::Status, absl::StatusOr<T>>;

namespace internal {
struct OpAccess;
template <class T>
class OpAwaiter;
template <class T>
class OpCallback;
}  // namespace internal

template <class T>
class [[nodiscard]] Op {
 public:
  // An empty Op is done, with FailedPrecondition. Calls on an empty endpoint,
  // listener or worker return one.
  Op() = default;
  Op(Op&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  Op& operator=(Op&& other) noexcept {
    Op dropped(std::exchange(state_, std::exchange(other.state_, nullptr)));
    return *this;
  }
  ~Op() {
    if (state_ != nullptr) state_->Drop();
  }

  explicit operator bool() const { return state_ != nullptr; }
  bool done() const { return state_ == nullptr || state_->seems_done(); }

  // Drives the worker until the operation ends. At the timeout it cancels the
  // operation and gives DeadlineExceeded. In one of the worker's own callbacks
  // or coroutines it cancels and gives FailedPrecondition.
  Result<T> Wait(absl::Duration timeout = absl::InfiniteDuration()) && {
    Op op = std::move(*this);
    if (op && !op.state_->Wait(timeout)) return internal::NestedWaitError();
    return op.TakeResult();
  }

  // Drives the worker until the operation ends or the timeout passes, and
  // returns done(). Never cancels. In a callback it returns at once.
  bool WaitFor(absl::Duration timeout) & {
    if (state_ != nullptr) state_->WaitFor(timeout);
    return done();
  }

  // The result of an operation that is done. Drives nothing, so it also serves
  // in callbacks. Cancels an operation that is not done.
  Result<T> Take() && {
    Op op = std::move(*this);
    op.Cancel();
    return op.TakeResult();
  }

  // The same operation, cancelled with DeadlineExceeded if it is still pending
  // after `timeout`. Of several timeouts, the earliest holds.
  Op WithTimeout(absl::Duration timeout) && {
    if (!done()) state_->SetTimeout(timeout);
    return std::move(*this);
  }

  // Calls `callback` once, from the worker's progress or destructor. Where
  // there is no worker, because it is gone or the Op is empty, calls it now.
  void Then(absl::AnyInvocable<void(Result<T>)> callback) && {
    if (state_ == nullptr || state_->executor().inherited()) {
      return callback(std::move(*this).Take());
    }
    internal::OpState* state = state_;
    state->Notify(state->executor().New<internal::OpCallback<T>>(
        std::move(*this), std::move(callback)));
  }

  // Lets the operation run to its end, and discards the result.
  void Detach() && {
    if constexpr (std::is_void_v<T>) {
      if (state_ != nullptr) std::exchange(state_, nullptr)->Detach();
    } else {
      // The result may own an endpoint, which must die outside the backend.
      std::move(*this).Then([](const Result<T>&) {});
    }
  }

  // Ends a pending operation with Cancelled; one that is done keeps its result,
  // as does a send that has wholly left. Its buffers are free on return,
  // without the peer's help: on a NIC, that waits for the few MiB that are
  // posted. The endpoint goes on, unless a stream send is half sent or the
  // fabric has stalled: see rule 5. The peer never gets part of a message. A
  // cancelled put or atomic may have taken effect, in whole or in part, and on
  // UCX and verbs a cancelled message may still arrive, whole.
  void Cancel() {
    if (state_ != nullptr && !state_->ended()) state_->CancelKnowingly();
  }

  // The coroutine resumes from the worker's progress, or goes straight on if
  // the operation is done. Destroying it while it waits cancels the operation.
  internal::OpAwaiter<T> operator co_await() && {
    return internal::OpAwaiter<T>(std::move(*this));
  }

 private:
  friend struct internal::OpAccess;
  explicit Op(internal::OpState* state) : state_(state) {}

  Result<T> TakeResult() {
    if (state_ == nullptr) return internal::EmptyError();
    if constexpr (!std::is_void_v<T>) {
      if (state_->status().ok()) {
        return std::move(*static_cast<T*>(state_->value()));
      }
    }
    return state_->status();
  }

  internal::OpState* state_ = nullptr;
};

namespace internal {

struct OpAccess {
  // Takes over the reference that `state` was created with.
  template <class T>
  static Op<T> Wrap(OpState* state) {
    return Op<T>(state);
  }
  template <class T>
  static OpState* State(const Op<T>& op) {
    return op.state_;
  }
  // Gives up the Op's reference without cancelling.
  template <class T>
  static OpState* Release(Op<T>& op) {
    return std::exchange(op.state_, nullptr);
  }
};

template <class T>
class OpCallback final : public Waiter {
 public:
  OpCallback(Op<T> op, absl::AnyInvocable<void(Result<T>)> callback)
      : op_(std::move(op)), callback_(std::move(callback)) {}

  void Run() override {
    Executor& executor = OpAccess::State(op_)->executor();
    callback_(std::move(op_).Take());
    executor.Delete(this);
  }
  void Abandon() override { OpAccess::State(op_)->executor().Delete(this); }

 private:
  Op<T> op_;
  absl::AnyInvocable<void(Result<T>)> callback_;
};

template <class T>
class OpAwaiter final : public Waiter {
 public:
  explicit OpAwaiter(Op<T> op) : op_(std::move(op)) {}

  // Take sends one that is packed.
  bool await_ready() const {
    return op_.done() || OpAccess::State(op_)->done();
  }
  void await_suspend(std::coroutine_handle<> coroutine) {
    coroutine_ = coroutine;
    OpAccess::State(op_)->Notify(this);
  }
  Result<T> await_resume() { return std::move(op_).Take(); }

  void Run() override { coroutine_.resume(); }

 private:
  Op<T> op_;
  std::coroutine_handle<> coroutine_;
};

// An operation that has already ended.
template <class T>
Op<T> FailedOp(Executor& executor, absl::Status status) {
  auto* state = executor.NewOp<OpState>(executor);
  state->Finish(std::move(status));
  return OpAccess::Wrap<T>(state);
}

}  // namespace internal
}  // namespace weft

#endif  // WEFT_TRANSPORT_OP_H_
