// Free lists of memory blocks, so that a worker in steady state never calls the
// allocator. Not thread-safe.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_BLOCK_POOL_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_BLOCK_POOL_H_

#include <array>
#include <bit>
#include <cstddef>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace weft::internal {

class BlockPool {
 public:
  static constexpr size_t kAlignment = 64;

  BlockPool() = default;
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  ~BlockPool();

  void* Allocate(size_t size) {
    const int shift = Shift(size);
    if (shift > kMaxShift || free_[shift].head == nullptr) [[unlikely]] {
      return AllocateNew(size);
    }
    FreeList& list = free_[shift];
    Block* block = list.head;
    Poison(block, shift, false);
    list.head = block->next;
    list.bytes -= size_t{1} << shift;
    return block;
  }

  // `size` is what the block was allocated with.
  void Free(void* memory, size_t size) {
    const int shift = Shift(size);
    if (shift > kMaxShift || free_[shift].bytes >= kMaxKept) [[unlikely]] {
      return Release(memory);
    }
    FreeList& list = free_[shift];
    auto* block = static_cast<Block*>(memory);
    block->next = list.head;
    list.head = block;
    list.bytes += size_t{1} << shift;
    Poison(block, shift, true);
  }

 private:
  // Sizes are powers of two up to 4 MiB, which holds a batch of 87,000 pieces.
  static constexpr int kMaxShift = 22;
  // Per size. Enough for a default window on each lane of one endpoint.
  static constexpr size_t kMaxKept = size_t{8} << 20;

  struct Block {
    Block* next;
  };
  struct FreeList {
    Block* head = nullptr;
    size_t bytes = 0;
  };

  static constexpr int Shift(size_t size) {
    return static_cast<int>(std::bit_width((size - 1) | (kAlignment - 1)));
  }
  static void Poison([[maybe_unused]] void* block, [[maybe_unused]] int shift,
                     [[maybe_unused]] bool poison) {
#ifdef __SANITIZE_ADDRESS__
    // LeakSanitizer follows no pointer that is poisoned, so the link is not.
    (poison ? __asan_poison_memory_region : __asan_unpoison_memory_region)(
        static_cast<Block*>(block) + 1, (size_t{1} << shift) - sizeof(Block));
#endif
  }
  static void* AllocateNew(size_t size);
  static void Release(void* block);

  std::array<FreeList, kMaxShift + 1> free_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_BLOCK_POOL_H_
