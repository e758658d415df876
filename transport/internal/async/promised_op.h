// The operation that a Promise ends.

#ifndef WEFT_TRANSPORT_INTERNAL_ASYNC_PROMISED_OP_H_
#define WEFT_TRANSPORT_INTERNAL_ASYNC_PROMISED_OP_H_

#include <memory>

#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/async/result_op.h"

namespace weft::internal {

// An operation's count is not atomic, so other threads hold this in its place.
template <class T>
struct PromiseLink {
  ResultOp<T>* op;  // For the worker's thread alone. Null once it is gone.
};

template <class T>
class PromisedOp final : public ResultOp<T> {
 public:
  explicit PromisedOp(Executor& executor)
      : ResultOp<T>(executor, "Promise"),
        link_(std::make_shared<PromiseLink<T>>(PromiseLink<T>{this})) {}
  ~PromisedOp() override { link_->op = nullptr; }

  const std::shared_ptr<PromiseLink<T>>& link() const { return link_; }

 private:
  std::shared_ptr<PromiseLink<T>> link_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_ASYNC_PROMISED_OP_H_
