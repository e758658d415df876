// An owned file descriptor. In a forked child it is closed, and empty.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_DESCRIPTOR_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

#include "weft/transport/internal/base/fork.h"

namespace weft::internal {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {
    if (fd_ >= 0) CloseInChildren(fd_, true);
  }
  Descriptor(Descriptor&& other) noexcept
      : fd_(std::exchange(other.fd_, -1)), stamp_(other.stamp_) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(stamp_, other.stamp_);
    return *this;
  }
  ~Descriptor() {
    if (!*this) return;
    CloseInChildren(fd_, false);
    close(fd_);
  }

  explicit operator bool() const { return get() >= 0; }
  int get() const { return stamp_.inherited() ? -1 : fd_; }

 private:
  int fd_ = -1;
  ForkStamp stamp_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_DESCRIPTOR_H_
