// An owned file descriptor.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_DESCRIPTOR_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace weft::internal {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  explicit operator bool() const { return fd_ >= 0; }
  int get() const { return fd_; }

 private:
  int fd_ = -1;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_DESCRIPTOR_H_
