// One engine's buffers. A link holds one only while it packs frames, or while
// its socket is full, so an idle link holds none.

#ifndef WEFT_TCP_BUFFERS_H_
#define WEFT_TCP_BUFFERS_H_

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "weft/transport/internal/host/pages.h"

namespace weft::tcp {

using Buffer = std::unique_ptr<internal::PrivatePages>;

class Buffers {
 public:
  // The most that the core packs at a time, and that is read at a time: what a
  // core's own cache holds well.
  static constexpr size_t kPacked = size_t{264} << 10;
  // The most that is sent with it from elsewhere. A full socket leaves both.
  static constexpr size_t kGathered = size_t{1} << 20;

  // Steady traffic then allocates nothing, even as a socket first fills.
  Buffers() {
    while (spare_.size() < kKept) Give(New());
  }

  // What links read into. Its bytes last until the next read.
  std::span<std::byte> input() { return input_->bytes().first(kPacked); }

  Buffer Take() {
    if (spare_.empty()) return New();
    Buffer buffer = std::move(spare_.back());
    spare_.pop_back();
    unneeded_ = std::min(unneeded_, spare_.size());
    return buffer;
  }
  void Give(Buffer buffer) { spare_.push_back(std::move(buffer)); }

  // Frees those that nobody has needed since the last call.
  void Trim() {
    if (unneeded_ > kKept) {
      spare_.erase(spare_.begin(), spare_.begin() + (unneeded_ - kKept));
    }
    unneeded_ = spare_.size();
  }

 private:
  static constexpr size_t kKept = 4;

  // Its pages cost nothing until they are written.
  static Buffer New() {
    // A failure ends the process, as one of operator new does.
    auto pages = internal::PrivatePages::Map(kPacked + kGathered).value();
    // Neighbours merge, and a few written bytes would then fill a huge page.
    madvise(pages.bytes().data(), pages.bytes().size(), MADV_NOHUGEPAGE);
    return std::make_unique<internal::PrivatePages>(std::move(pages));
  }

  const Buffer input_ = New();
  // A stack: what came back last is the likeliest to be cached.
  std::vector<Buffer> spare_;
  size_t unneeded_ = 0;
};

}  // namespace weft::tcp

#endif  // WEFT_TCP_BUFFERS_H_
