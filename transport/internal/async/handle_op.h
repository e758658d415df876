// An operation whose value is a public handle. The code that ends it needs to
// know only `Base`, and the state behind the handle.

#ifndef WEFT_TRANSPORT_INTERNAL_ASYNC_HANDLE_OP_H_
#define WEFT_TRANSPORT_INTERNAL_ASYNC_HANDLE_OP_H_

#include "weft/transport/internal/base/owner.h"

namespace weft::internal {

// `Base` is OpState, or derives from it first. `Handle` may be an Owner too.
template <class Handle, class Base>
class HandleOp : public Base {
 public:
  using Base::Base;

  // Owns `state` from now until the user takes the value.
  template <class State>
  void Hold(State* state) {
    handle_ = OwnerAccess::Make<Handle>(state);
    this->set_value(&handle_);
  }

 private:
  Handle handle_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_ASYNC_HANDLE_OP_H_
