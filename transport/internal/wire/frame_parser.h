// Finds the frames in a link's bytes, wherever those are split. It holds at
// most one small frame, so no length from a peer makes it allocate.

#ifndef WEFT_TRANSPORT_INTERNAL_WIRE_FRAME_PARSER_H_
#define WEFT_TRANSPORT_INTERNAL_WIRE_FRAME_PARSER_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <span>

#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {

class FrameParser {
 public:
  // Calls `handle(frame, payload)` until that returns false, after which the
  // parser is of no more use. A payload over Frame::kMaxWhole may come in
  // parts, with `frame.value` advanced by the bytes before each.
  template <class Handler>
  void Feed(std::span<const std::byte> in, Handler handle) {
    while (!in.empty()) {
      Frame frame;
      std::span<const std::byte> payload;
      if (!(idle() && TakeWhole(in, frame, payload)) &&
          !TakePart(in, frame, payload)) {
        return;
      }
      if (!handle(frame, payload)) return;
    }
  }

  // The large frame that is half read, and how much of it is still to come.
  const Frame& current() const { return current_; }
  size_t unread() const { return unread_; }
  // Those bytes have gone elsewhere than through Feed.
  void Skip(size_t size) {
    unread_ -= size;
    current_.value += size;
  }

 private:
  bool idle() const { return (held_ | unread_) == 0; }

  static bool TakeWhole(std::span<const std::byte>& in, Frame& frame,
                        std::span<const std::byte>& payload) {
    if (in.size() < Frame::kSize) return false;
    frame = Frame::Load(in.data());
    if (in.size() - Frame::kSize < frame.payload_size()) return false;
    payload = in.subspan(Frame::kSize, frame.payload_size());
    in = in.subspan(Frame::kSize + payload.size());
    return true;
  }

  bool TakePart(std::span<const std::byte>& in, Frame& frame,
                std::span<const std::byte>& payload) {
    if (unread_ == 0) {
      if (!Hold(in, Frame::kSize)) return false;
      current_ = Frame::Load(buffer_.data());
      const size_t size = current_.payload_size();
      if (size <= Frame::kMaxWhole) {
        if (!Hold(in, Frame::kSize + size)) return false;
        held_ = 0;
        frame = current_;
        payload = std::span(buffer_).subspan(Frame::kSize, size);
        return true;
      }
      held_ = 0;
      unread_ = size;
      if (in.empty()) return false;
    }
    frame = current_;
    payload = in.first(std::min(in.size(), unread_));
    in = in.subspan(payload.size());
    unread_ -= payload.size();
    current_.value += payload.size();
    return true;
  }

  // Moves input to the buffer until that has `size` bytes.
  bool Hold(std::span<const std::byte>& in, size_t size) {
    if (held_ >= size) return true;
    const size_t count = std::min(in.size(), size - held_);
    std::copy_n(in.begin(), count, buffer_.begin() + held_);
    in = in.subspan(count);
    held_ += count;
    return held_ == size;
  }

  size_t held_ = 0;
  size_t unread_ = 0;  // Of current_'s large payload.
  Frame current_ = {};
  std::array<std::byte, Frame::kSize + Frame::kMaxWhole> buffer_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_WIRE_FRAME_PARSER_H_
