// What a link has yet to let go of, and whose it is: the callers' buffers that
// it sends from, and bytes that it holds until this worker progresses.

#ifndef WEFT_TRANSPORT_INTERNAL_SESSION_LOANS_H_
#define WEFT_TRANSPORT_INTERNAL_SESSION_LOANS_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "weft/transport/internal/base/fifo.h"
#include "weft/transport/internal/session/session.h"
#include "weft/transport/internal/session/session_op.h"
#include "weft/transport/internal/wire/frame.h"
#include "weft/transport/link.h"

namespace weft::internal {

class Loans {
 public:
  explicit Loans(Session& session) : session_(session) {}

  // FrameWriter::Lend, as a part of `op`.
  size_t Lend(const Frame& frame, const backend::Loan& loan, MultipartOp& op);
  // Gives `op` a part that ends once all present loans are back.
  void Cover(MultipartOp& op);

  // Gives `op` a part that ends once all that is framed has gone.
  void AwaitDeparture(MultipartOp& op);

  // Link::Delivered, of all that is framed.
  bool Delivered() const;

  bool idle() const { return records_.empty() && held_.empty(); }
  bool lending() const { return !records_.empty(); }
  // Ends the parts whose loans are back.
  void Collect() {
    if (!idle()) CollectReturned();
  }
  // The link is gone. Parts that remain end with `status`, which may be OK.
  void End(const absl::Status& status);

 private:
  struct Record {
    uint64_t number;
    MultipartOp* op;
    bool lent;
  };

  void CollectReturned();

  Session& session_;
  Fifo<Record> records_;
  Fifo<Record> held_;  // Numbered as FrameWriter::framed.
  uint64_t last_awaited_ = 0;
  uint64_t made_ = 0;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_SESSION_LOANS_H_
