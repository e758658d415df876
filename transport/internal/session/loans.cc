#include "weft/transport/internal/session/loans.h"

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"

namespace weft::internal {

size_t Loans::Lend(const Frame& frame, const backend::Loan& loan,
                   MultipartOp& op) {
  const size_t size = session_.writer().Lend(frame, loan);
  if (size > 0 && ++made_ > session_.link().loans_returned()) {
    op.AddPart(/*lent=*/true);
    records_.Push({made_, &op, true});
  }
  return size;
}

void Loans::Cover(MultipartOp& op) {
  if (!lending()) return;
  op.AddPart();
  records_.Push({made_, &op, false});
}

void Loans::AwaitDeparture(MultipartOp& op) {
  op.AddPart();
  session_.link().NoteEndOfSend();
  last_awaited_ = session_.writer().framed();
  held_.Push({last_awaited_, &op, false});
}

bool Loans::Delivered() const {
  FrameWriter& writer = session_.writer();
  writer.Flush();
  return session_.link().Delivered(writer.framed() - last_awaited_);
}

void Loans::CollectReturned() {
  const uint64_t gone = session_.writer().gone();
  while (!held_.empty() && held_.front().number <= gone) {
    held_.Pop().op->EndPart();
  }
  const uint64_t returned = session_.link().loans_returned();
  while (!records_.empty() && records_.front().number <= returned) {
    const Record record = records_.Pop();
    record.op->EndPart(record.lent);
  }
}

void Loans::End(const absl::Status& status) {
  for (Fifo<Record>* records : {&records_, &held_}) {
    while (!records->empty()) {
      const Record record = records->Pop();
      if (!status.ok()) record.op->FinishWith(status);
      record.op->EndPart(record.lent);
    }
  }
}

}  // namespace weft::internal
