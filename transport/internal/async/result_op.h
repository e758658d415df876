// The state of an Op<T> that is ended by handing it a Result<T>.

#ifndef WEFT_TRANSPORT_INTERNAL_ASYNC_RESULT_OP_H_
#define WEFT_TRANSPORT_INTERNAL_ASYNC_RESULT_OP_H_

#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/async/op_state.h"

namespace weft::internal {

// `Base` is OpState, or derives from it first. Complete does nothing to an
// operation that has ended.
template <class T, class Base = OpState>
class ResultOp : public Base {
 public:
  using Base::Base;

  void Complete(absl::StatusOr<T> result) {
    if (this->done()) return;
    if (!result.ok()) return this->Finish(std::move(result).status());
    this->set_value(&result_.emplace(*std::move(result)));
    this->Finish();
  }

 private:
  std::optional<T> result_;
};

template <class Base>
class ResultOp<void, Base> : public Base {
 public:
  using Base::Base;

  void Complete(absl::Status result) { this->Finish(std::move(result)); }
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_ASYNC_RESULT_OP_H_
