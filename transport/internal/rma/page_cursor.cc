#include "weft/transport/internal/rma/page_cursor.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {

PageCursor* PageCursor::Create(PooledArray& storage, BlockPool& pool,
                               const Pages<LocalSlice>& local,
                               const Pages<RemoteSlice>& remote) {
  const size_t layers = local.layers.size();
  const size_t count = local.indices.size();
  auto* cursor =
      new (storage.Allocate(pool, sizeof(PageCursor) + layers * sizeof(Run) +
                                      2 * count * sizeof(uint32_t))) PageCursor;
  auto* runs = reinterpret_cast<Run*>(cursor + 1);
  for (size_t i = 0; i < layers; ++i) {
    std::construct_at(runs + i, local.layers[i], remote.layers[i]);
  }
  auto* indices = reinterpret_cast<uint32_t*>(runs + layers);
  std::uninitialized_copy_n(local.indices.data(), count, indices);
  std::uninitialized_copy_n(remote.indices.data(), count, indices + count);

  cursor->layers_ = {runs, layers};
  cursor->local_ = {{}, local.size, std::max(local.stride, local.size)};
  cursor->remote_ = {{}, remote.size, std::max(remote.stride, remote.size)};
  cursor->unloaded_ = count;
  cursor->bytes_left_ = layers * count * local.size;
  cursor->LoadBlock(indices, indices + count);
  return cursor;
}

void PageCursor::LoadBlock(const uint32_t* local, const uint32_t* remote) {
  const size_t count = std::min(unloaded_, kMaxListed);
  unloaded_ -= count;
  local_.indices = {local, count};
  remote_.indices = {remote, count};
}

void PageCursor::NextRow() {
  position_ = 0;
  if (++layer_ < layers_.size()) return;
  layer_ = 0;
  LoadBlock(std::to_address(local_.indices.end()),
            std::to_address(remote_.indices.end()));
}

Run PageCursor::NextRun(size_t most) const {
  const size_t size = local_.size;
  size_t page = position_ / size;
  const size_t skip = position_ % size;
  Run run = layer();
  run.local += local_.offset(page) + skip;
  run.offset += remote_.offset(page) + skip;
  run.length = size - skip;
  while (local_.merges() && remote_.merges() && run.length < most &&
         ++page < local_.indices.size() && local_.Follows(page) &&
         remote_.Follows(page)) {
    run.length += size;
  }
  run.length = std::min(run.length, most);
  return run;
}

}  // namespace weft::internal
