#include "weft/transport/internal/base/block_pool.h"

#include <cstddef>
#include <new>

namespace weft::internal {

BlockPool::~BlockPool() {
  for (int shift = 0; shift <= kMaxShift; ++shift) {
    while (free_[shift].head != nullptr) Release(Allocate(size_t{1} << shift));
  }
}

void* BlockPool::AllocateNew(size_t size) {
  const int shift = Shift(size);
  return ::operator new(shift > kMaxShift ? size : size_t{1} << shift,
                        std::align_val_t{kAlignment});
}

void BlockPool::Release(void* block) {
  ::operator delete(block, std::align_val_t{kAlignment});
}

}  // namespace weft::internal
