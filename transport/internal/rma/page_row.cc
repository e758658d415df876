#include "weft/transport/internal/rma/page_row.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "weft/transport/internal/host/copy.h"

namespace weft::internal {
namespace {

constexpr size_t kMovesAtOnce = 256;
constexpr size_t kMaxFetched = 32;

// `locate(page, skip, done)` gives the addresses of a move that starts `skip`
// bytes into that page, after `done` bytes. It is also asked for pages that are
// only fetched: the next call is likely to want them.
template <class Locate>
void CopyRow(const PageRow& row, size_t position, size_t length, bool streaming,
             Locate locate) {
  const size_t size = row.size;
  const size_t fetched = std::clamp<size_t>(kLookAhead / size, 1, kMaxFetched);
  std::array<Move, kMovesAtOnce + kMaxFetched> moves;
  size_t page = position / size;
  size_t skip = position % size;
  for (size_t done = 0; done < length;) {
    size_t count = 0;
    for (; count < kMovesAtOnce && done < length; ++count, ++page, skip = 0) {
      moves[count] = locate(page, skip, done);
      done += moves[count].size = std::min(size - skip, length - done);
    }
    const size_t more = std::min(fetched, row.indices.size() - page);
    for (size_t i = 0; i < more; ++i) {
      moves[count + i] = locate(page + i, 0, std::min(done, length - 1));
      moves[count + i].size = size;
    }
    CopyList(std::span(moves).first(count + more), count, streaming);
  }
}

}  // namespace

void PageRow::Pack(const std::byte* layer, size_t position,
                   std::span<std::byte> packed) const {
  CopyRow(*this, position, packed.size(), /*streaming=*/false,
          [&, row = *this](size_t page, size_t skip, size_t done) {
            return Move{&packed[done], layer + row.offset(page) + skip, 0};
          });
}

void PageRow::Unpack(std::byte* layer, size_t position,
                     std::span<const std::byte> packed, bool streaming) const {
  CopyRow(*this, position, packed.size(), streaming,
          [&, row = *this](size_t page, size_t skip, size_t done) {
            return Move{layer + row.offset(page) + skip, &packed[done], 0};
          });
}

void CopyPages(std::byte* to_layer, const PageRow& to,
               const std::byte* from_layer, const PageRow& from,
               size_t position, size_t length, bool streaming) {
  CopyRow(to, position, length, streaming,
          [=](size_t page, size_t skip, size_t /*done*/) {
            return Move{to_layer + to.offset(page) + skip,
                        from_layer + from.offset(page) + skip, 0};
          });
}

}  // namespace weft::internal
