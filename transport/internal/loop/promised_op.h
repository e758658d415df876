// The two halves of a Promise: the operation, and the way to it from any
// thread.

#ifndef WEFT_TRANSPORT_INTERNAL_LOOP_PROMISED_OP_H_
#define WEFT_TRANSPORT_INTERNAL_LOOP_PROMISED_OP_H_

#include <memory>
#include <utility>

#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/async/result_op.h"
#include "weft/transport/internal/loop/post_queue.h"

namespace weft::internal {

// An operation's count is not atomic, so other threads hold this in its place.
template <class T>
struct PromiseLink {
  std::shared_ptr<PostQueue> queue;
  ResultOp<T>* op;  // For the worker's thread alone. Null once it is gone.
};

template <class T>
class PromisedOp final : public ResultOp<T> {
 public:
  PromisedOp(Executor& executor, std::shared_ptr<PostQueue> queue)
      : ResultOp<T>(executor, "Promise"),
        link_(std::make_shared<PromiseLink<T>>(
            PromiseLink<T>{std::move(queue), this})) {}
  ~PromisedOp() override { link_->op = nullptr; }

  const std::shared_ptr<PromiseLink<T>>& link() const { return link_; }

 private:
  std::shared_ptr<PromiseLink<T>> link_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_LOOP_PROMISED_OP_H_
