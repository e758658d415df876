// A block of page indices that the peer has sent. It is counted, as the peer's
// unanswered gets may need it after the next has come.

#ifndef WEFT_TRANSPORT_INTERNAL_RMA_PAGE_LIST_H_
#define WEFT_TRANSPORT_INTERNAL_RMA_PAGE_LIST_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "weft/transport/internal/base/block_pool.h"
#include "weft/transport/internal/base/pooled_array.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/internal/rma/page_row.h"

namespace weft::internal {

class PageList {
 public:
  // From the payload of a kPages. Null if that is malformed.
  static Ref<PageList> Create(BlockPool& pool,
                              std::span<const std::byte> payload);
  // Takes the payload of a kIndices. False if that is malformed.
  bool Append(std::span<const std::byte> payload);

  // Whether it is whole, and has `length` bytes from `position` on.
  bool Holds(uint64_t position, size_t length) const {
    return row_.indices.size() == space_.size() && position <= row_.bytes() &&
           length <= row_.bytes() - position;
  }
  const PageRow& row() const { return row_; }
  // Where its highest page ends.
  size_t reach() const { return reach_; }

  void AddRef() { ++references_; }
  void Unref();

 private:
  explicit PageList(BlockPool& pool) : pool_(pool) {}

  BlockPool& pool_;
  size_t references_ = 0;
  PooledArray storage_;
  std::span<uint32_t> space_;
  PageRow row_;
  size_t reach_ = 0;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_RMA_PAGE_LIST_H_
