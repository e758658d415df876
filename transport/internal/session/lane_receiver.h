// The receiving half of a lane. Bytes go straight to a waiting receive, or wait
// in a queue that credits keep within the window.

#ifndef WEFT_TRANSPORT_INTERNAL_SESSION_LANE_RECEIVER_H_
#define WEFT_TRANSPORT_INTERNAL_SESSION_LANE_RECEIVER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "weft/transport/bytes.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/byte_queue.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/internal/session/session.h"
#include "weft/transport/internal/wire/frame.h"
#include "weft/transport/message.h"

namespace weft::internal {

class LaneReceiver {
 public:
  // Named for the Endpoint's calls, which give their results.
  enum class Kind : uint8_t {
    kStreamRecv,
    kStreamRecvAll,
    kRecv,
    kRecvInto,
    kPeek
  };

  // Sets `due` when Settle or ReturnCredit may have work.
  LaneReceiver(Session& session, Lane lane, bool& due);

  // Lets the messages of `ahead` go first to this lane's receives.
  void Follow(LaneReceiver& ahead) {
    ahead_ = &ahead;
    ahead.follower_ = this;
  }

  OpState* Receive(Kind kind, MutableBytes into);
  // What such an operation has received, once it has ended OK.
  static size_t BytesOf(const OpState& receive);

  void OnData(std::span<const std::byte> bytes);
  // Where the next bytes go, if a receive waits for them in the user's memory.
  std::span<std::byte> Place() const;
  void OnPlaced(size_t size);
  // The last `size` bytes were the start of a message that will not be ended.
  void OnAbandoned(uint64_t size);
  // A message of `size` bytes has come that is not to be delivered.
  void Skip(size_t size);
  // After a run of OnData: ends a StreamRecv that has some bytes, and returns
  // credit if enough is due.
  void Settle() {
    if (!receives_.empty()) SettleReceives();
  }
  void ReturnCredit() {
    if (CreditDue()) {
      limit_ = consumed_ + capacity_;
      session_.writer().AddControl({FrameType::kCredit, lane_, 0, limit_});
    }
  }
  // Whether neither of those has anything to do.
  bool idle() const { return receives_.empty() && !CreditDue(); }

  // No more will arrive: cleanly if `status` is OK. The first end holds. What
  // has arrived can still be read.
  void End(const absl::Status& status);
  // Drops what has arrived and what will, and fails receives with `error`.
  void Discard(const absl::Status& error);

  uint64_t received() const { return received_; }

 private:
  class ReceiveOp;

  bool CreditDue() const { return consumed_ + capacity_ >= limit_ + step_; }
  void SettleReceives();
  void DeliverUnread();
  void DeliverAhead();
  bool HasWholeMessage();
  // Each gives bytes to the waiting receives, and returns how many.
  size_t Deliver(std::span<const std::byte> bytes);
  size_t DeliverStream(std::span<const std::byte> bytes);
  size_t DeliverMessages(std::span<const std::byte> bytes);
  size_t ReadHeader(std::span<const std::byte> bytes);
  size_t Fill(ReceiveOp& op, std::span<const std::byte> bytes);
  void Complete(ReceiveOp& op);
  void TakeBack(ReceiveOp& op);
  void FailReceives();
  ReceiveOp* front() const;

  Session& session_;
  bool& due_;
  const Lane lane_;
  bool ended_ = false;
  bool discarding_ = false;
  absl::Status end_;
  List<OpState> receives_;
  ByteQueue unread_;
  LaneReceiver* ahead_ = nullptr;
  LaneReceiver* follower_ = nullptr;

  // Positions in the lane.
  uint64_t received_ = 0;
  uint64_t consumed_ = 0;
  const uint64_t capacity_;
  const uint64_t step_;
  uint64_t limit_;

  // The next message.
  size_t header_size_ = 0;
  std::array<std::byte, kMessageHeaderSize> header_;
  MessageInfo next_;
  bool peeked_ = false;  // If so, the next receive must get it.
  std::string partial_;  // What a Recv has taken of it.
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_SESSION_LANE_RECEIVER_H_
