// The acknowledged close, as a state machine with no I/O.
//
// A fabric's disconnect may overtake the last frames, so neither side may rely
// on its final frame arriving. Each Close therefore says how many lane bytes
// its sender has, and a side hangs up only when the peer can tell, from what it
// is known to have received, that all its own bytes arrived.
//
//   A: Close           ->
//                      <-  B: Close, kSeen
//   A: kSeen, kSettled ->  and hangs up, unless data crossed its first Close

#ifndef WEFT_TRANSPORT_INTERNAL_SESSION_CLOSE_HANDSHAKE_H_
#define WEFT_TRANSPORT_INTERNAL_SESSION_CLOSE_HANDSHAKE_H_

#include <cstdint>
#include <optional>

#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {

class CloseHandshake {
 public:
  static constexpr uint8_t kSeen = 1;     // "I have your Close."
  static constexpr uint8_t kSettled = 2;  // "I have your kSeen."

  void OnFrame(const Frame& frame) {
    peer_closed_ = true;
    peer_flags_ |= frame.detail;
    peer_received_ = frame.value;
  }

  // Once this side sends no more data: the frame that is due, if any.
  std::optional<Frame> Next(uint64_t received) {
    const uint8_t flags = (peer_closed_ ? kSeen : 0) | (seen() ? kSettled : 0);
    if (closed_ && flags == flags_) return std::nullopt;
    if (!closed_) first_received_ = received;
    closed_ = true;
    flags_ = flags;
    return Frame{FrameType::kClose, flags, 0, received};
  }

  bool closed() const { return closed_; }
  bool peer_closed() const { return peer_closed_; }
  // Whether the peer has this side's Close, and so all before it.
  bool seen() const { return (peer_flags_ & kSeen) != 0; }
  // Whether the peer is known to hold all `sent` lane bytes.
  bool Delivered(uint64_t sent) const {
    return seen() || (peer_closed_ && peer_received_ == sent);
  }
  bool MayHangUp(uint64_t received) const {
    return closed_ && seen() &&
           ((peer_flags_ & kSettled) != 0 || first_received_ == received);
  }

 private:
  bool closed_ = false;
  bool peer_closed_ = false;
  uint8_t flags_ = 0;
  uint8_t peer_flags_ = 0;
  uint64_t first_received_ = 0;
  uint64_t peer_received_ = 0;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_SESSION_CLOSE_HANDSHAKE_H_
