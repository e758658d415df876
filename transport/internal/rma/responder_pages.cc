// The target's half of pages on the checked path. A layer that lies in one view
// is checked once for all its pages. One that spans a grant's slices goes
// extent by extent, as other puts and gets do.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "weft/transport/internal/host/shared_copy.h"
#include "weft/transport/internal/rma/page_list.h"
#include "weft/transport/internal/rma/page_row.h"
#include "weft/transport/internal/rma/responder.h"
#include "weft/transport/internal/wire/frame.h"
#include "weft/transport/internal/wire/frame_writer.h"

namespace weft::internal {

void Responder::OnPages(std::span<const std::byte> payload) {
  list_ = {};  // First, so that the next takes its memory.
  list_ = PageList::Create(session_.loop().pool(), payload);
  if (!list_) session_.Violation("a malformed list of pages");
}

void Responder::OnIndices(std::span<const std::byte> payload) {
  if (!list_ || !list_->Append(payload)) {
    session_.Violation("indices that fit no list of pages");
  }
}

std::byte* Responder::ReachLayer(uint64_t secret, uint64_t offset,
                                 const PageList& list, Access need) {
  const std::span<std::byte> memory = Reach(secret, offset, list.reach(), need);
  return memory.size() == list.reach() ? memory.data() : nullptr;
}

void Responder::OnPutPages(uint64_t position, std::span<const std::byte> bytes,
                           uint8_t kind) {
  if (!list_ || !list_->Holds(position, bytes.size())) {
    return session_.Violation("a put outside its pages");
  }
  if (refusing_) return;
  const PageRow& row = list_->row();
  if (std::byte* layer =
          ReachLayer(selected_, layer_, *list_, Access::kWrite)) {
    return row.Unpack(layer, position, bytes, streaming_);
  }
  while (!bytes.empty() && !refusing_ && !session_.failed()) {
    const PageRow::Extent extent = row.At(position, bytes.size());
    OnPut(layer_ + extent.offset, bytes.first(extent.length), kind);
    position += extent.length;
    bytes = bytes.subspan(extent.length);
  }
}

void Responder::OnGetPages(uint64_t position, uint32_t length) {
  if (length == 0 || !list_ || !list_->Holds(position, length)) {
    return session_.Violation("a get outside its pages");
  }
  listed_ += list_->row().indices.size();
  if (listed_ > kMaxListedForGets) {
    return session_.Violation("too many lists of pages");
  }
  Owe({selected_, position, length, Answer::kPages});
  list_->AddRef();
  page_answers_.Push({list_.get(), layer_});
}

size_t Responder::ServePages() {
  Answer& answer = answers_.front();
  const auto [list, offset] = page_answers_.front();
  const PageRow& row = list->row();
  // A page may straddle two slices of a grant, and so be half served.
  const size_t served = answer.value % row.size;
  const size_t packed =
      row.Fitting(served + std::min<size_t>(answer.length,
                                            writer_.room() - Frame::kSize)) -
      served;
  size_t size = 0;
  if (std::byte* layer =
          ReachLayer(answer.secret, offset, *list, Access::kRead)) {
    size = packed;
    row.Pack(layer, answer.value,
             {writer_.Extend(FrameType::kReply, 0, size), size});
  } else if (!session_.failed()) {
    const PageRow::Extent extent = row.At(answer.value, packed);
    const std::span<std::byte> memory = Reach(
        answer.secret, offset + extent.offset, extent.length, Access::kRead);
    size = memory.size();
    if (size > 0) {
      CopyFromShared(writer_.Extend(FrameType::kReply, 0, size), memory.data(),
                     size);
    }
  }

  answer.value += size;
  answer.length -= static_cast<uint32_t>(size);
  if (size > 0 && answer.length > 0) return size;
  listed_ -= row.indices.size();
  page_answers_.Pop().list->Unref();
  if (size > 0) {
    answers_.Pop();
  } else {
    answer = {0, CauseFor(answer.secret), 0, Answer::kRefusal};
  }
  return size;
}

}  // namespace weft::internal
