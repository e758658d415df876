// How the public handles hold state whose type they do not show.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_OWNER_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_OWNER_H_

#include <memory>

namespace weft::internal {

struct Releaser {
  template <class T>
  void operator()(T* state) const {
    Release(state);
  }
};

template <class T>
using Owner = std::unique_ptr<T, Releaser>;

struct OwnerAccess {
  template <class Handle, class T>
  static Handle Make(T* state) {
    return Handle(state);
  }
  template <class Handle>
  static auto* State(const Handle& handle) {
    return handle.state_.get();
  }
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_OWNER_H_
