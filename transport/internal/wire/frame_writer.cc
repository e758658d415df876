#include "weft/transport/internal/wire/frame_writer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace weft::internal {
namespace {

constexpr absl::Duration kStallTime = absl::Milliseconds(20);

static_assert(Frame::kSize + Frame::kMaxWhole <= backend::Link::kMinReserve);

}  // namespace

bool FrameWriter::Stall() {
  if (stalled_) {
    ReadyOrSpill();
    return true;
  }
  if (!stall_timer_.started()) {
    session_.loop().timers().Start(stall_timer_, After(kStallTime));
  }
  return false;
}

void FrameWriter::OnStalled() {
  stalled_ = true;
  session_.Activate();
}

void FrameWriter::AddControl(Frame frame, std::string_view payload) {
  payload = payload.substr(0, Frame::kMaxWhole);
  frame.length = static_cast<uint32_t>(payload.size());
  ReadyOrSpill(Frame::kSize + payload.size());
  payload.copy(reinterpret_cast<char*>(Add(frame)), payload.size());
}

bool FrameWriter::Refill() {
  Flush();
  if (!spill_.empty()) return false;
  Use(session_.link().Reserve());
  if (room() == 0) return false;
  // The send that was waiting may lose the room to this caller.
  if (stall_timer_.started()) session_.Activate();
  stalled_ = false;
  stall_timer_.Stop();
  return true;
}

void FrameWriter::Spill(size_t size) {
  Use(spill_.Reserve(size));
  spilling_ = true;
  session_.loop().NoteBacklog();
}

void FrameWriter::Use(std::span<std::byte> buffer) {
  begin_ = cursor_ = buffer.data();
  end_ = begin_ + buffer.size();
  open_end_ = nullptr;
  spilling_ = false;
}

void FrameWriter::Send() {
  backend::Link& link = session_.link();
  const auto packed = static_cast<size_t>(cursor_ - begin_);
  if (spilling_) {
    spill_.Commit(packed);
  } else if (packed > 0) {
    link.Send(packed, {});
    ++session_.counters().doorbells;
  }
  Use({});

  while (!spill_.empty()) {
    const std::span<std::byte> buffer = link.Reserve();
    if (buffer.empty()) return;
    size_t filled = 0;
    while (!spill_.empty() && filled < buffer.size()) {
      const std::span<const std::byte> bytes = spill_.front();
      const size_t size = std::min(bytes.size(), buffer.size() - filled);
      std::memcpy(&buffer[filled], bytes.data(), size);
      spill_.Consume(size);
      filled += size;
    }
    link.Send(filled, {});
    ++session_.counters().doorbells;
    // The peer is moving again, so large sends can wait for the link.
    stalled_ = false;
    stall_timer_.Stop();
    session_.Activate();
  }
}

size_t FrameWriter::Lend(const Frame& frame, backend::Loan loan,
                         MultipartOp& op) {
  if (loan.bytes.size() < kMinLoan || spilling_) return 0;
  const size_t staged = static_cast<size_t>(cursor_ - begin_) + Frame::kSize;
  const size_t size = session_.link().Borrowable(staged, loan);
  if (size == 0) return 0;

  Frame{frame.type, frame.detail, static_cast<uint32_t>(size), frame.value}
      .Store(cursor_);
  loan.bytes = loan.bytes.first(size);
  session_.link().Send(staged, loan);
  Use({});
  ++session_.counters().doorbells;
  session_.counters().zero_copy_bytes += size;
  if (++loans_made_ > session_.link().loans_returned()) {
    op.AddPart(/*lent=*/true);
    loans_.Push({loans_made_, &op, true});
  }
  return size;
}

void FrameWriter::CoverLoans(MultipartOp& op) {
  if (loans_.empty()) return;
  op.AddPart();
  loans_.Push({loans_made_, &op, false});
}

void FrameWriter::CollectLoans() {
  const uint64_t returned = session_.link().loans_returned();
  while (!loans_.empty() && loans_.front().number <= returned) {
    const LoanRecord loan = loans_.Pop();
    loan.op->EndPart(loan.lent);
  }
}

void FrameWriter::End(const absl::Status& status) {
  Use({});
  spill_.Clear();
  stall_timer_.Stop();
  while (!loans_.empty()) {
    MultipartOp* op = loans_.Pop().op;
    status.ok() ? op->EndPart() : op->FailPart(status);
  }
}

}  // namespace weft::internal
