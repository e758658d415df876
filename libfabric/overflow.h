// Holds bytes for a peer that is not progressing, and so posts no receives.
//
// Each side has a ring that the other writes to. A sender that has long been
// out of credits starts an episode: it says so in a message, writes its bytes
// to the ring, and once they have landed, writes how far they go to a word in
// front of it. The receiver watches that word until a message ends the episode.
//
// The word names its episode, so a receiver that is behind does not take bytes
// ahead of the messages that come before them. That name is in the low bytes: a
// provider in software may have written only those, and the word then shows
// either another episode or no more than has landed.

#ifndef WEFT_LIBFABRIC_OVERFLOW_H_
#define WEFT_LIBFABRIC_OVERFLOW_H_

#include <cstddef>
#include <cstdint>

#include "weft/transport/link.h"

namespace weft::libfabric {

inline constexpr size_t kOverflowWord = 64;  // The room before the ring.
inline constexpr uint32_t kOverflowRing = backend::Link::kHolds;

// The sender's accounts.
struct OverflowWriter {
  size_t room() const { return kOverflowRing - (written - read); }
  uint64_t word() const { return uint64_t{landed} << 32 | last_episode; }
  void Start() {
    episode = last_episode = static_cast<uint8_t>(last_episode % 255 + 1);
  }

  uint8_t episode = 0;  // 0 between them.
  uint8_t last_episode = 0;
  // Each of these counts bytes, and follows the one before.
  uint32_t written = 0;
  uint32_t landed = 0;
  uint32_t published = 0;  // The word that says so has landed too.
  uint32_t read = 0;
};

class OverflowReader {
 public:
  explicit OverflowReader(std::byte* memory) : memory_(memory) {}

  uint32_t read() const { return read_; }
  bool watching() const { return episode_ != 0; }

  // Both deliver what is new, and return false if the peer claims too much.
  bool OnMessage(uint32_t written, uint8_t episode,
                 backend::LinkEvents& events) {
    episode_ = episode;
    return written == read_ || ReadUpTo(written, events);
  }
  bool Watch(backend::LinkEvents& events);

 private:
  bool ReadUpTo(uint32_t end, backend::LinkEvents& events);

  std::byte* const memory_;
  uint32_t read_ = 0;
  uint8_t episode_ = 0;
};

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_OVERFLOW_H_
