// Packs frames into the link's buffers.
//
// When the link is full, frames that credits have already bounded can spill to
// the heap instead. That is what lets a window of sends finish against a peer
// that is not progressing.

#ifndef WEFT_TRANSPORT_INTERNAL_WIRE_FRAME_WRITER_H_
#define WEFT_TRANSPORT_INTERNAL_WIRE_FRAME_WRITER_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "weft/transport/internal/async/timers.h"
#include "weft/transport/internal/base/byte_queue.h"
#include "weft/transport/internal/base/codec.h"
#include "weft/transport/internal/base/fifo.h"
#include "weft/transport/internal/session/session.h"
#include "weft/transport/internal/wire/frame.h"
#include "weft/transport/link.h"

namespace weft::internal {

class FrameWriter {
 public:
  // Two headers and a small payload, so that a word is never split.
  static constexpr size_t kMinRoom = 64;
  // No link gains by borrowing less.
  static constexpr size_t kMinLoan = size_t{4} << 10;

  // Whether a turn has framed enough. A link's buffer may hold a little under a
  // chunk, and the last few bytes would cost a send of their own.
  static bool Enough(size_t spent, size_t budget) {
    return spent + 2 * kMinLoan >= budget;
  }

  explicit FrameWriter(Session& session)
      : session_(session), spill_(session.loop().pool()) {}

  // Each makes sure of room for the next frames. Ready fails if the link is
  // full. ReadyOrSpill cannot fail. ReadyOrStall spills only once the link has
  // been full for a while, since spilled bytes leave only with progress.
  bool Ready() { return (room() >= kMinRoom && !spilling_) || Refill(); }
  void ReadyOrSpill(size_t size = kMinRoom) {
    if (room() < size && !Refill()) Spill(size);
  }
  bool ReadyOrStall() { return (!stalled_ && Ready()) || Stall(); }

  size_t room() const { return static_cast<size_t>(end_ - cursor_); }

  // For a loop that writes whole frames itself.
  std::byte* cursor() const { return cursor_; }
  void set_cursor(std::byte* cursor) { cursor_ = cursor; }

  // Adds a frame, and returns where its payload goes.
  std::byte* Add(const Frame& frame) {
    frame.Store(cursor_);
    std::byte* payload = cursor_ + Frame::kSize;
    cursor_ = payload + frame.payload_size();
    return payload;
  }

  // The same for kData and kReply, which lengthen a like frame just before.
  std::byte* Extend(FrameType type, uint8_t lane, size_t size) {
    if (cursor_ != open_end_ || open_.type != type || open_.detail != lane) {
      open_ = {type, lane};
      open_start_ = cursor_;
      cursor_ += Frame::kSize;
    }
    open_.length += static_cast<uint32_t>(size);
    open_.Store(open_start_);
    open_end_ = cursor_ + size;
    return std::exchange(cursor_, open_end_);
  }

  // Adds a small frame that is always accepted.
  void AddControl(Frame frame, std::string_view payload = {});

  // Sends `frame` with as much of `loan` as the link will borrow for its
  // payload, as a part of `op`. Returns how much: maybe nothing.
  size_t Lend(const Frame& frame, backend::Loan loan, MultipartOp& op);
  // Gives `op` a part that ends once all present loans are back.
  void CoverLoans(MultipartOp& op);

  // Even an empty buffer has to go back before the engine is next driven.
  bool holds_buffer() const { return begin_ != nullptr; }
  bool idle() const {
    return !holds_buffer() && spill_.empty() && loans_.empty();
  }
  // Gives the link all that it will take.
  void Flush() {
    if (holds_buffer() || !spill_.empty()) Send();
  }
  // Ends the parts whose loans are back.
  void Collect() {
    if (!loans_.empty()) CollectLoans();
  }
  // The link is gone. Parts that remain end with `status`, which may be OK.
  void End(const absl::Status& status);

 private:
  struct LoanRecord {
    uint64_t number;
    MultipartOp* op;
    bool lent;
  };

  bool Refill();
  bool Stall();
  void Spill(size_t size);
  void Use(std::span<std::byte> buffer);
  void Send();
  void CollectLoans();
  void OnStalled();

  Session& session_;
  std::byte* begin_ = nullptr;
  std::byte* cursor_ = nullptr;
  std::byte* end_ = nullptr;
  bool spilling_ = false;  // Whether the buffer is spill_'s.
  bool stalled_ = false;

  // The frame that Extend last wrote.
  Frame open_ = {};
  std::byte* open_start_ = nullptr;
  std::byte* open_end_ = nullptr;

  ByteQueue spill_;
  MethodTimer<FrameWriter, &FrameWriter::OnStalled> stall_timer_{*this};
  Fifo<LoanRecord> loans_;
  uint64_t loans_made_ = 0;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_WIRE_FRAME_WRITER_H_
