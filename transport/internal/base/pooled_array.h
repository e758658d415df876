// An operation's own copy of a list, in memory from the worker's pool.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_POOLED_ARRAY_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_POOLED_ARRAY_H_

#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

#include "weft/transport/internal/base/block_pool.h"

namespace weft::internal {

// Filled at most once. The pool outlives it.
class PooledArray {
 public:
  PooledArray() = default;
  PooledArray(const PooledArray&) = delete;
  PooledArray& operator=(const PooledArray&) = delete;
  ~PooledArray() {
    if (pool_ != nullptr) pool_->Free(data_, size_);
  }

  std::byte* Allocate(BlockPool& pool, size_t size) {
    pool_ = &pool;
    size_ = size;
    data_ = pool.Allocate(size);
    return static_cast<std::byte*>(data_);
  }

  template <class T>
  std::span<T> Copy(BlockPool& pool, std::span<const T> items) {
    static_assert(std::is_trivially_copyable_v<T>);
    if (items.empty()) return {};
    std::memcpy(Allocate(pool, items.size_bytes()), items.data(),
                items.size_bytes());
    return {static_cast<T*>(data_), items.size()};
  }

 private:
  BlockPool* pool_ = nullptr;
  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_POOLED_ARRAY_H_
