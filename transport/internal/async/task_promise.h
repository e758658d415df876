// What the compiler needs to make a coroutine of a function that returns Task.

#ifndef WEFT_TRANSPORT_INTERNAL_ASYNC_TASK_PROMISE_H_
#define WEFT_TRANSPORT_INTERNAL_ASYNC_TASK_PROMISE_H_

#include <coroutine>
#include <exception>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/async/result_op.h"
#include "weft/transport/internal/async/task_runner.h"
#include "weft/transport/op.h"

namespace weft {

template <class T>
class Task;

namespace internal {

// The T of the Op<T> that reports a returned value, without nesting statuses.
template <class Returned>
struct Unwrap {
  using Type = Returned;
};
template <>
struct Unwrap<absl::Status> {
  using Type = void;
};
template <class T>
struct Unwrap<absl::StatusOr<T>> {
  using Type = T;
};
template <class Returned>
using Unwrapped = typename Unwrap<Returned>::Type;

template <class T>
class TaskReturn : public TaskFrame {
 public:
  void return_value(T value) { value_.emplace(std::move(value)); }
  T Take() { return *std::move(value_); }

 private:
  std::optional<T> value_;
};

template <>
class TaskReturn<void> : public TaskFrame {
 public:
  void return_void() {}
  void Take() {}
};

template <class T>
class AwaitedOp {
 public:
  AwaitedOp(TaskRunner& runner, Op<T> op)
      : runner_(runner), op_(std::move(op)) {}

  // A task that has cancelled itself stops here, whatever it awaits.
  bool await_ready() const { return op_.done() && !runner_.done(); }
  void await_suspend(std::coroutine_handle<>) {
    if (op_) runner_.Await(*OpAccess::State(op_));
  }
  Result<T> await_resume() { return std::move(op_).Take(); }

 private:
  TaskRunner& runner_;
  Op<T> op_;
};

template <class T>
class AwaitedTask {
 public:
  AwaitedTask(TaskRunner& runner, FrameOwner<TaskReturn<T>> frame)
      : runner_(runner), callee_(frame.get()), unstarted_(std::move(frame)) {}

  bool await_ready() const { return false; }
  void await_suspend(std::coroutine_handle<>) {
    runner_.Call(std::move(unstarted_));
  }
  T await_resume() {
    const FrameOwner<TaskReturn<T>> callee(callee_);
    if (callee->exception) std::rethrow_exception(callee->exception);
    return callee->Take();
  }

 private:
  TaskRunner& runner_;
  TaskReturn<T>* callee_;
  FrameOwner<TaskReturn<T>> unstarted_;
};

struct TaskAccess {
  template <class T>
  static Task<T> Make(TaskReturn<T>* frame) {
    return Task<T>(frame);
  }
  template <class T>
  static FrameOwner<TaskReturn<T>> TakeFrame(Task<T>& task) {
    return std::move(task.frame_);
  }
};

template <class T>
class TaskPromise final : public TaskReturn<T> {
 public:
  Task<T> get_return_object() {
    this->coroutine = std::coroutine_handle<TaskPromise>::from_promise(*this);
    return TaskAccess::Make<T>(this);
  }
  std::suspend_always initial_suspend() noexcept { return {}; }
  std::suspend_always final_suspend() noexcept { return {}; }
  void unhandled_exception() { this->exception = std::current_exception(); }

  // Nothing else can be awaited: it would resume the task behind the runner's
  // back, and perhaps after a cancel has destroyed it.
  template <class U>
  AwaitedOp<U> await_transform(Op<U>&& op) {
    return {*this->runner, std::move(op)};
  }
  template <class U>
  AwaitedTask<U> await_transform(Task<U>&& task) {
    return {*this->runner, TaskAccess::TakeFrame(task)};
  }
};

template <class T>
class SpawnedTask final : public ResultOp<Unwrapped<T>, TaskRunner> {
 public:
  using ResultOp<Unwrapped<T>, TaskRunner>::ResultOp;

 private:
  void Return(FrameOwner<TaskFrame> frame) override {
    if constexpr (std::is_void_v<T>) {
      frame.reset();
      this->Finish();
    } else {
      T result = static_cast<TaskReturn<T>&>(*frame).Take();
      frame.reset();
      this->Complete(std::move(result));
    }
  }
};

// `name` is a literal, for messages.
template <class T>
Op<Unwrapped<T>> SpawnOn(Executor& executor, const char* name, Task<T> task) {
  auto* runner = executor.NewOp<SpawnedTask<T>>(executor, name);
  Op<Unwrapped<T>> op = OpAccess::Wrap<Unwrapped<T>>(runner);
  runner->Start(TaskAccess::TakeFrame(task));
  return op;
}

}  // namespace internal
}  // namespace weft

#endif  // WEFT_TRANSPORT_INTERNAL_ASYNC_TASK_PROMISE_H_
