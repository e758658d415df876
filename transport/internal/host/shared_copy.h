// CPU access to memory that others may be using at the same time. An aligned
// word moves whole, with release and acquire order, so it can be a counter.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_SHARED_COPY_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_SHARED_COPY_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "weft/transport/internal/base/codec.h"
#include "weft/transport/internal/host/copy.h"

namespace weft::internal {

inline constexpr size_t kWordSize = sizeof(uint64_t);

// How far `memory` lies past the start of a word.
inline uint8_t Skew(const std::byte* memory) {
  return reinterpret_cast<uintptr_t>(memory) % kWordSize;
}

inline bool IsWord(const std::byte* memory, size_t size) {
  return size == kWordSize && Skew(memory) == 0;
}

inline std::atomic_ref<uint64_t> WordAt(std::byte* memory) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(memory));
}

inline void CopyToShared(std::byte* shared, const std::byte* from,
                         size_t size) {
  if (IsWord(shared, size)) {
    WordAt(shared).store(LoadLittle<uint64_t>(from), std::memory_order_release);
  } else {
    CopyBytes(shared, from, size);
  }
}

inline void CopyFromShared(std::byte* to, std::byte* shared, size_t size) {
  if (IsWord(shared, size)) {
    StoreLittle(to, WordAt(shared).load(std::memory_order_acquire));
  } else {
    CopyBytes(to, shared, size);
  }
}

// A fetch-add of `operand`, or a swap for it.
struct AtomicRequest {
  bool swap = false;
  uint64_t operand = 0;
  uint64_t expected = 0;

  // Returns the word's earlier value.
  uint64_t Apply(std::byte* word) const {
    if (!swap) return WordAt(word).fetch_add(operand);
    uint64_t earlier = expected;
    WordAt(word).compare_exchange_strong(earlier, operand);
    return earlier;
  }
};

inline void FullFence() {
#ifdef __SANITIZE_THREAD__
  // GCC's ThreadSanitizer refuses fences, which it cannot model.
  std::atomic<int> word;
  word.fetch_add(0);
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_SHARED_COPY_H_
