// How the public handles hold state whose type they do not show.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_OWNER_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_OWNER_H_

#include <cstddef>
#include <utility>

#include "weft/transport/internal/base/fork.h"

namespace weft::internal {

// As std::unique_ptr, but it calls Release(T*). In a forked child it is empty,
// which is what makes an inherited handle inert.
template <class T>
class Owner {
 public:
  Owner() = default;
  explicit Owner(T* state) : state_(state) {}
  Owner(Owner&& other) noexcept : state_(other.release()) {}
  Owner& operator=(Owner&& other) noexcept {
    T* const incoming = other.release();
    const Owner dropped(release());
    state_ = incoming;
    stamp_ = {};
    return *this;
  }
  ~Owner() {
    if (T* const state = get()) Release(state);
  }

  T* get() const { return stamp_.inherited() ? nullptr : state_; }
  T* operator->() const { return state_; }
  T& operator*() const { return *state_; }
  explicit operator bool() const { return get() != nullptr; }
  bool operator==(std::nullptr_t) const { return get() == nullptr; }

  T* release() {
    T* const state = get();
    state_ = nullptr;
    return state;
  }
  void reset() { *this = Owner(); }

 private:
  T* state_ = nullptr;
  ForkStamp stamp_;
};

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
