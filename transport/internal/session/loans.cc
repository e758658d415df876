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
  if (idle()) return;
  op.AddPart();
  records_.Push({made_, &op, false});
}

void Loans::CollectReturned() {
  const uint64_t returned = session_.link().loans_returned();
  while (!records_.empty() && records_.front().number <= returned) {
    const Record record = records_.Pop();
    record.op->EndPart(record.lent);
  }
}

void Loans::End(const absl::Status& status) {
  while (!records_.empty()) {
    MultipartOp* op = records_.Pop().op;
    status.ok() ? op->EndPart() : op->FailPart(status);
  }
}

}  // namespace weft::internal
