#include "weft/transport/internal/base/range_allocator.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>

namespace weft::internal {
namespace {

size_t Padding(uintptr_t start, size_t alignment) {
  return -start & (alignment - 1);
}

}  // namespace

RangeAllocator::RangeAllocator(uintptr_t start, size_t size) {
  Insert(start, size);
}

std::optional<uintptr_t> RangeAllocator::Allocate(size_t size,
                                                  size_t alignment) {
  const std::optional<Gap> gap = Find(size, alignment);
  if (!gap) return std::nullopt;
  const auto [length, start] = *gap;
  const size_t padding = Padding(start, alignment);
  Erase(start, length);
  Insert(start, padding);
  Insert(start + padding + size, length - padding - size);
  return start + padding;
}

void RangeAllocator::Free(uintptr_t start, size_t size) {
  if (const auto next = by_start_.find(start + size); next != by_start_.end()) {
    size += next->second;
    Erase(next->first, next->second);
  }
  if (const auto next = by_start_.lower_bound(start);
      next != by_start_.begin()) {
    const auto [previous, length] = *std::prev(next);
    if (previous + length == start) {
      Erase(previous, length);
      start = previous;
      size += length;
    }
  }
  Insert(start, size);
}

std::optional<RangeAllocator::Gap> RangeAllocator::Find(
    size_t size, size_t alignment) const {
  const auto fits = [&](const Gap& gap) {
    return Padding(gap.second, alignment) <= gap.first - size;
  };
  auto gap = by_size_.lower_bound(Gap(size, 0));
  if (gap == by_size_.end()) return std::nullopt;
  if (fits(*gap)) return *gap;
  // A gap with room for any padding saves walking over the misaligned ones.
  const auto roomy = by_size_.lower_bound(Gap(size + alignment - 1, 0));
  if (roomy != by_size_.end()) return *roomy;
  gap = std::find_if(gap, by_size_.end(), fits);
  if (gap == by_size_.end()) return std::nullopt;
  return *gap;
}

void RangeAllocator::Insert(uintptr_t start, size_t size) {
  if (size == 0) return;
  by_start_.emplace(start, size);
  by_size_.emplace(size, start);
  available_ += size;
}

void RangeAllocator::Erase(uintptr_t start, size_t size) {
  by_start_.erase(start);
  by_size_.erase(Gap(size, start));
  available_ -= size;
}

}  // namespace weft::internal
