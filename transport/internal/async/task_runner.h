// Runs a spawned task, and the tasks that it awaits.
//
// No coroutine resumes another: each returns to the runner's loop, which
// resumes the next. Symmetric transfer would be shorter, but g++ makes it a
// tail call only when optimising and without sanitizers.

#ifndef WEFT_TRANSPORT_INTERNAL_ASYNC_TASK_RUNNER_H_
#define WEFT_TRANSPORT_INTERNAL_ASYNC_TASK_RUNNER_H_

#include <coroutine>
#include <exception>
#include <memory>

#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/async/op_state.h"

namespace weft::internal {

class TaskRunner;

// The part of a task's promise that does not depend on its type.
struct TaskFrame {
  std::coroutine_handle<> coroutine;
  TaskRunner* runner = nullptr;
  TaskFrame* caller = nullptr;
  std::exception_ptr exception;
};

struct FrameDestroyer {
  void operator()(TaskFrame* frame) const { frame->coroutine.destroy(); }
};
template <class Frame>
using FrameOwner = std::unique_ptr<Frame, FrameDestroyer>;

// Owns a stack of frames, of which the top one runs or awaits an operation.
class TaskRunner : public OpState, public Waiter {
 public:
  using OpState::OpState;

  // Takes the outermost frame, and runs it in the next progress.
  void Start(FrameOwner<TaskFrame> frame);

  // For the running task, as it suspends. Call runs `callee` to its end, and
  // then resumes the task, which owns `callee` again.
  void Call(FrameOwner<TaskFrame> callee);
  void Await(OpState& op) {
    if (!done()) op.Notify(this);
  }

 protected:
  // Destroys the outermost frame, which has returned, and then ends with its
  // result.
  virtual void Return(FrameOwner<TaskFrame> frame) = 0;

 private:
  void Run() final;
  void Withdraw() final;
  // Resumes the top frame, and says whether there is another to resume now.
  bool Step();
  FrameOwner<TaskFrame> Pop();
  void Unwind();

  TaskFrame* top_ = nullptr;
  bool resuming_ = false;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_ASYNC_TASK_RUNNER_H_
