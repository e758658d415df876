// The one routine by which the CPU moves the user's bytes.
//
// memcpy alone will not do. From 2 KiB on it is `rep movsb`, which some AMD
// processors run nine times slower where the destination lies a little further
// into its page than the source, as memory from malloc does. Nor can it know
// that a small page is part of a large transfer, or where the next one lies.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_COPY_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_COPY_H_

#include <array>
#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

namespace weft::internal {

// The two sides do not overlap.
struct Move {
  std::byte* to;
  const std::byte* from;
  size_t size;
};

// How far ahead of itself CopyList fetches: a trip to memory's worth.
inline constexpr size_t kLookAhead = size_t{4} << 10;

// Whether a transfer of this size is better written past the caches. It would
// not stay in them, and each line then crosses the bus once, not twice.
constexpr bool WorthStreaming(size_t size) { return size >= size_t{4} << 20; }

// The routine, for one set of instructions.
struct Copier {
  const char* name;
  // For 64 bytes or more.
  void (*copy)(std::byte* to, const std::byte* from, size_t size);
  void (*copy_list)(std::span<const Move> moves, size_t count, bool streaming);
};
// Those that this processor can run, the best first.
std::vector<Copier> Copiers();

void CopyLarge(std::byte* to, const std::byte* from, size_t size);

inline void CopyBytes(std::byte* to, const std::byte* from, size_t size) {
  // For 16 to 64 bytes, a call would be half of the cost.
  if (size - 16 > 48) {
    if (size >= 1024) return CopyLarge(to, from, size);
    if (size > 0) std::memcpy(to, from, size);
    return;
  }
  std::memcpy(to, from, 16);
  std::memcpy(to + size - 16, from + size - 16, 16);
  if (size <= 32) return;
  std::memcpy(to + 16, from + 16, 16);
  std::memcpy(to + size - 32, from + size - 32, 16);
}

// Does the first `count` moves, and starts to fetch those after them. An
// aligned word moves whole. Streaming or not, the bytes are ordered before this
// thread's later stores, as any others would be.
void CopyList(std::span<const Move> moves, size_t count, bool streaming);

// Collects moves for CopyList. They are all done once Finish returns.
class MoveBatch {
 public:
  explicit MoveBatch(bool streaming) : streaming_(streaming) {}

  void Add(const Move& move) {
    moves_[count_++] = move;
    if (count_ == moves_.size()) Finish();
  }
  void Finish() {
    if (count_ > 0) CopyList({moves_.data(), count_}, count_, streaming_);
    count_ = 0;
  }

 private:
  const bool streaming_;
  size_t count_ = 0;
  std::array<Move, 256> moves_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_COPY_H_
