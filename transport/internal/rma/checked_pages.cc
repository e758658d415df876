// Pages on the checked path. The peer is sent a block of indices, and then only
// each layer's offset and bytes.
//
// Both sides pack pages of any size. The kernel could find them where they lie,
// but it waits for each one's memory, and that takes longer than a copy which
// fetches ahead.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "weft/transport/internal/rma/checked_path.h"
#include "weft/transport/internal/rma/one_sided_op.h"
#include "weft/transport/internal/rma/page_cursor.h"
#include "weft/transport/internal/rma/page_row.h"
#include "weft/transport/internal/wire/frame.h"
#include "weft/transport/internal/wire/frame_writer.h"

namespace weft::internal {
namespace {

template <class T>
std::string_view AsText(std::span<const T> items) {
  return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

}  // namespace

bool CheckedPath::SelectPages(const OneSidedOp& op) {
  if (!writer_.Ready()) return false;
  const PageRow& row = op.pages->remote();
  if (const std::pair list(op.number, row.indices.data()); list != list_) {
    list_ = list;
    const PageShape shape = {row.size, row.stride, row.indices.size()};
    writer_.AddControl({FrameType::kPages}, AsText(std::span(&shape, 1)));
    const std::string_view indices = AsText(row.indices);
    for (size_t at = 0; at < indices.size(); at += Frame::kMaxWhole) {
      writer_.AddControl({FrameType::kIndices},
                         indices.substr(at, Frame::kMaxWhole));
    }
  }
  if (!writer_.Ready()) return false;
  const Run& layer = op.pages->layer();
  Select(*layer.key);
  writer_.Add({FrameType::kLayer, op.streaming, 0, layer.offset});
  return true;
}

bool CheckedPath::IssuePutPages(OneSidedOp& op, size_t& budget) {
  if (!has_room()) return false;
  if (open_put_ != nullptr && open_put_ != &op) Sync(*open_put_);
  if (!SelectPages(op)) return false;
  ++session_.counters().transfers;

  const PageCursor& pages = *op.pages;
  const PageRow& row = pages.local();
  // A longer frame could reach the peer in parts, with a word split.
  const size_t most = row.size == kWordSize
                          ? Frame::kMaxWhole
                          : std::max(budget, FrameWriter::kMinLoan);
  const size_t length = row.Fitting(
      std::min({pages.left_in_row(), writer_.room() - Frame::kSize, most}));
  row.Pack(pages.layer().local, pages.position(),
           {writer_.Add({FrameType::kPutPages, kAwaited,
                         static_cast<uint32_t>(length), pages.position()}),
            length});
  op.AdvancePages(length);
  const size_t spent = length + 3 * Frame::kSize;
  op.moved += spent;
  budget = FrameWriter::Enough(spent, budget) ? 0 : budget - spent;
  BeginPut(op);
  if (!op.cursor.on(Path::kChecked)) Sync(op);
  return true;
}

bool CheckedPath::IssueGetPages(OneSidedOp& op, size_t& budget) {
  const PageCursor& pages = *op.pages;
  const PageRow& row = pages.local();
  if (AwaitsBurst(op) || !MayAsk(op) ||
      listed_ + row.indices.size() > kMaxListedForGets || !SelectPages(op)) {
    return false;
  }
  const size_t length = std::min(pages.left_in_row(), session_.chunk());
  writer_.Add({FrameType::kGetPages, 0, static_cast<uint32_t>(length),
               pages.position()});
  Expect(op, pages.layer().local, length, /*paged=*/true);
  rows_.Push({row, pages.position()});
  listed_ += row.indices.size();
  op.AdvancePages(length);
  op.moved += length + OneSidedOp::kPieceCost;
  if (!op.express) starved_ = bytes_owed_ >= kMaxBytesOwed;
  budget -= std::min(budget, 3 * Frame::kSize);
  ++session_.counters().transfers;
  return true;
}

}  // namespace weft::internal
