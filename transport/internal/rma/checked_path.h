// The initiator's half of the checked path: sends operations as frames, and
// matches the target's answers, which come in order. See responder.h.

#ifndef WEFT_TRANSPORT_INTERNAL_RMA_CHECKED_PATH_H_
#define WEFT_TRANSPORT_INTERNAL_RMA_CHECKED_PATH_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "weft/transport/internal/base/fifo.h"
#include "weft/transport/internal/rma/one_sided_op.h"
#include "weft/transport/internal/rma/piece_cursor.h"
#include "weft/transport/internal/session/loans.h"
#include "weft/transport/internal/session/session.h"
#include "weft/transport/internal/session/session_op.h"
#include "weft/transport/internal/wire/frame.h"
#include "weft/transport/internal/wire/frame_writer.h"

namespace weft::internal {

class CheckedPath {
 public:
  CheckedPath(Session& session, Loans& loans)
      : session_(session), writer_(session.writer()), loans_(loans) {}

  bool idle() const { return requests_.empty() && !unsynced_; }
  bool has_room() const { return requests_.size() < kMaxRequests; }

  // Whether `run` is small, and can be framed now. If so, the frame must
  // follow.
  bool Fits(const Run& run, bool write) {
    return run.length != 0 && run.length < FrameWriter::kMinLoan &&
           has_room() && writer_.Ready() &&
           writer_.room() >= 2 * Frame::kSize + (write ? run.length : 0);
  }

  // Each frames a run that fits: a put that nobody waits for, or an operation.
  void Post(const Run& run);
  MultipartOp* IssueWhole(const char* name, const Run& run, bool write);

  // Each frames what it can, and returns false if it must wait for the link or
  // for answers.
  bool IssuePut(OneSidedOp& op, size_t& budget);
  bool IssueGet(OneSidedOp& op, size_t& budget);
  bool IssueAtomic(OneSidedOp& op);
  // Gives `op` a part that ends once all that was framed is served. Needs
  // has_room().
  void Cover(OneSidedOp& op);

  void OnReply(std::span<const std::byte> bytes);
  void OnAck(uint64_t count);
  // As in backend::LinkEvents, for up to `size` bytes of a reply.
  size_t Places(size_t size, std::span<std::span<std::byte>> places);
  void OnPlaced(size_t size);

  void Trim() { requests_.Trim(); }
  void End(const absl::Status& error);

 private:
  // A part of `op` that waits for `length` bytes, or for an ack if that is 0.
  struct Request {
    MultipartOp* op;
    std::byte* into;
    size_t length;
  };

  void Select(const KeyState& key) {
    if (key.secret == selected_) return;
    selected_ = key.secret;
    writer_.Add({FrameType::kSelect, 0, 0, selected_});
  }
  void Expect(MultipartOp& op, std::byte* into, size_t length) {
    op.AddPart();
    requests_.Push({&op, into, length});
    bytes_owed_ += length;
  }
  void Sync(MultipartOp& op);
  size_t CopyPut(const Run& run, size_t most);
  bool GatherPut(OneSidedOp& op, size_t& budget);
  void Answered(size_t size);

  Session& session_;
  FrameWriter& writer_;
  Loans& loans_;
  uint64_t selected_ = 0;
  bool unsynced_ = false;  // Whether puts have left since the last kSync.
  bool starved_ = false;   // Whether gets have met the bound on bytes_owed_.
  size_t bytes_owed_ = 0;
  Fifo<Request> requests_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_RMA_CHECKED_PATH_H_
