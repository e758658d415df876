#include "weft/transport/internal/async/task_runner.h"

#include <exception>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/ref.h"

namespace weft::internal {
namespace {

absl::Status ExceptionError([[maybe_unused]] std::exception_ptr exception) {
  std::string message = "the task threw an exception";
#ifdef __cpp_exceptions
  try {
    std::rethrow_exception(std::move(exception));
  } catch (const std::exception& error) {
    message.append(": ").append(error.what());
  } catch (...) {
    message.append(" that is not a std::exception");
  }
#endif
  return absl::UnknownError(message);
}

}  // namespace

void TaskRunner::Start(FrameOwner<TaskFrame> frame) {
  Call(std::move(frame));
  if (!done()) executor().Adopt(this);
  if (!done()) executor().Schedule(this);
}

void TaskRunner::Call(FrameOwner<TaskFrame> callee) {
  if (callee == nullptr) return Finish(EmptyError());
  callee->runner = this;
  callee->caller = top_;
  top_ = callee.release();
}

void TaskRunner::Run() {
  // The task may drop its own Op.
  const Ref<OpState> keep(this);
  resuming_ = true;
  while (Step()) {
  }
  resuming_ = false;
  if (done()) Unwind();
}

bool TaskRunner::Step() {
  TaskFrame* const frame = top_;
  frame->coroutine.resume();
  if (done()) return false;
  if (!frame->coroutine.done()) return top_ != frame;
  if (frame->caller != nullptr) {
    top_ = frame->caller;
    return true;
  }
  if (frame->exception == nullptr) {
    Return(Pop());
  } else {
    absl::Status error = ExceptionError(Pop()->exception);
    Finish(std::move(error));
  }
  return false;
}

void TaskRunner::Withdraw() {
  // A running frame cannot be destroyed. Run does it at the next suspension.
  if (!resuming_) Unwind();
}

FrameOwner<TaskFrame> TaskRunner::Pop() {
  return FrameOwner<TaskFrame>(std::exchange(top_, top_->caller));
}

// Innermost first, as a callee may refer to its caller's variables.
void TaskRunner::Unwind() {
  Waiter::Unlink();
  while (top_ != nullptr) Pop();
}

}  // namespace weft::internal
