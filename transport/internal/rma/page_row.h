// Some pages of one layer, addressed as if they lay end to end.

#ifndef WEFT_TRANSPORT_INTERNAL_RMA_PAGE_ROW_H_
#define WEFT_TRANSPORT_INTERNAL_RMA_PAGE_ROW_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "weft/transport/internal/host/shared_copy.h"

namespace weft::internal {

// Where page `index` ends in its layer. None if that overflows.
inline std::optional<size_t> PageEnd(uint32_t index, size_t size,
                                     size_t stride) {
  size_t end = 0;
  if (__builtin_mul_overflow(index, stride, &end) ||
      __builtin_add_overflow(end, size, &end)) {
    return std::nullopt;
  }
  return end;
}

struct PageRow {
  // Bytes that are contiguous in the layer.
  struct Extent {
    uint64_t offset;
    size_t length;
  };

  size_t bytes() const { return indices.size() * size; }
  size_t offset(size_t page) const { return indices[page] * stride; }
  // Whether pages with consecutive indices are one extent. Words stay apart, so
  // that they do not tear.
  bool merges() const { return stride == size && size != kWordSize; }
  bool Follows(size_t page) const {
    return indices[page] == uint64_t{indices[page - 1]} + 1;
  }
  // How much of `room` to fill, without splitting a word.
  size_t Fitting(size_t room) const {
    return size == kWordSize ? room / size * size : room;
  }

  // The longest that starts at `position`, up to `most` bytes.
  Extent At(size_t position, size_t most) const {
    size_t page = position / size;
    const size_t skip = position % size;
    Extent extent = {offset(page) + skip, size - skip};
    while (merges() && extent.length < most && ++page < indices.size() &&
           Follows(page)) {
      extent.length += size;
    }
    extent.length = std::min(extent.length, most);
    return extent;
  }

  // Each copies between `packed` and the bytes from `position` on.
  void Pack(const std::byte* layer, size_t position,
            std::span<std::byte> packed) const;
  void Unpack(std::byte* layer, size_t position,
              std::span<const std::byte> packed, bool streaming) const;

  std::span<const uint32_t> indices;
  size_t size = 0;
  size_t stride = 0;
};

// Copies `length` bytes from `position` on, between rows of one length.
void CopyPages(std::byte* to_layer, const PageRow& to,
               const std::byte* from_layer, const PageRow& from,
               size_t position, size_t length, bool streaming);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_RMA_PAGE_ROW_H_
