#include "weft/libfabric/overflow.h"

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace weft::libfabric {

bool OverflowReader::Watch(backend::LinkEvents& events) {
  const uint64_t word = std::atomic_ref(*reinterpret_cast<uint64_t*>(memory_))
                            .load(std::memory_order_acquire);
  return static_cast<uint32_t>(word) != episode_ ||
         ReadUpTo(static_cast<uint32_t>(word >> 32), events);
}

bool OverflowReader::ReadUpTo(uint32_t end, backend::LinkEvents& events) {
  // The word and the messages overtake each other.
  const auto left = static_cast<int32_t>(end - read_);
  if (left <= 0) return true;
  if (static_cast<uint32_t>(left) > kOverflowRing) return false;
  while (read_ != end) {
    const uint32_t at = read_ % kOverflowRing;
    const uint32_t size = std::min(end - read_, kOverflowRing - at);
    events.OnBytes({memory_ + kOverflowWord + at, size});
    read_ += size;
  }
  return true;
}

}  // namespace weft::libfabric
