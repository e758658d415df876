#include "weft/transport/internal/rma/mapped_path.h"

#include <algorithm>
#include <cstddef>

#include "weft/transport/internal/host/copy.h"
#include "weft/transport/internal/rma/page_cursor.h"
#include "weft/transport/internal/rma/page_row.h"

namespace weft::internal {

Copied CopyMappedPieces(OneSidedOp& op, size_t budget) {
  const bool write = op.kind == OneSidedOp::Kind::kPut;
  PieceCursor cursor = op.cursor;
  const KeyState* const key = cursor.run.key;
  MoveBatch moves(op.streaming);
  Copied copied;
  size_t spent = 0;
  do {
    const Run& run = cursor.run;
    const size_t size =
        std::min(run.length, std::max(budget - spent, kWordSize));
    std::byte* const remote = key->mapped + run.offset;
    moves.Add(write ? Move{remote, run.local, size}
                    : Move{run.local, remote, size});
    ++copied.pieces;
    copied.bytes += size;
    spent += size + OneSidedOp::kPieceCost;
    cursor.Advance(size);
  } while (spent < budget && !cursor.done() && cursor.run.key == key);
  op.cursor = cursor;
  moves.Finish();
  return copied;
}

Copied CopyMappedPages(OneSidedOp& op, size_t budget) {
  const PageCursor& pages = *op.pages;
  const Run& layer = pages.layer();
  const size_t size = pages.local().size;
  // Whole pages, unless one is more than the budget.
  const size_t whole = budget / (size + OneSidedOp::kPieceCost);
  const size_t length =
      std::min(pages.left_in_row(),
               whole > 0 ? whole * size : std::max(budget, kWordSize));
  std::byte* const remote = layer.key->mapped + layer.offset;
  const size_t fitting = pages.local().Fitting(length);
  if (op.kind == OneSidedOp::Kind::kPut) {
    CopyPages(remote, pages.remote(), layer.local, pages.local(),
              pages.position(), fitting, op.streaming);
  } else {
    CopyPages(layer.local, pages.local(), remote, pages.remote(),
              pages.position(), fitting, op.streaming);
  }
  op.AdvancePages(fitting);
  return {(fitting + size - 1) / size, fitting};
}

}  // namespace weft::internal
