// Keeps track of which parts of a range of addresses are free.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_RANGE_ALLOCATOR_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_RANGE_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"

namespace weft::internal {

// Best fit. The books are kept outside the range, where no peer can write.
class RangeAllocator {
 public:
  RangeAllocator(uintptr_t start, size_t size);

  // `size` is not zero, and `alignment` is a power of two.
  std::optional<uintptr_t> Allocate(size_t size, size_t alignment);
  void Free(uintptr_t start, size_t size);

  size_t available() const { return available_; }
  size_t largest() const {
    return by_size_.empty() ? 0 : by_size_.rbegin()->first;
  }

 private:
  using Gap = std::pair<size_t, uintptr_t>;  // Size, then start.

  std::optional<Gap> Find(size_t size, size_t alignment) const;
  void Insert(uintptr_t start, size_t size);
  void Erase(uintptr_t start, size_t size);

  absl::btree_map<uintptr_t, size_t> by_start_;
  absl::btree_set<Gap> by_size_;
  size_t available_ = 0;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_RANGE_ALLOCATOR_H_
