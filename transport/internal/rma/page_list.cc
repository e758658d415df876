#include "weft/transport/internal/rma/page_list.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <optional>
#include <span>

#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {

Ref<PageList> PageList::Create(BlockPool& pool,
                               std::span<const std::byte> payload) {
  PageShape shape;
  if (payload.size() != sizeof(shape)) return {};
  std::memcpy(&shape, payload.data(), sizeof(shape));
  if (shape.count == 0 || shape.count > kMaxListed || shape.size == 0 ||
      shape.size > shape.stride || shape.size > SIZE_MAX / shape.count) {
    return {};
  }
  auto* list = new (pool.Allocate(sizeof(PageList))) PageList(pool);
  list->space_ = {reinterpret_cast<uint32_t*>(list->storage_.Allocate(
                      pool, shape.count * sizeof(uint32_t))),
                  shape.count};
  list->row_ = {{}, shape.size, shape.stride};
  return Ref(list);
}

bool PageList::Append(std::span<const std::byte> payload) {
  const size_t had = row_.indices.size();
  const size_t count = payload.size() / sizeof(uint32_t);
  if (count == 0 || payload.size() % sizeof(uint32_t) != 0 ||
      count > space_.size() - had) {
    return false;
  }
  std::memcpy(&space_[had], payload.data(), payload.size());
  const std::optional<size_t> end = PageEnd(
      std::ranges::max(space_.subspan(had, count)), row_.size, row_.stride);
  if (!end) return false;
  reach_ = std::max(reach_, *end);
  row_.indices = space_.first(had + count);
  return true;
}

void PageList::Unref() {
  if (--references_ > 0) return;
  BlockPool& pool = pool_;
  this->~PageList();
  pool.Free(this, sizeof(PageList));
}

}  // namespace weft::internal
