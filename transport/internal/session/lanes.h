// A connection's lanes, taken together.

#ifndef WEFT_TRANSPORT_INTERNAL_SESSION_LANES_H_
#define WEFT_TRANSPORT_INTERNAL_SESSION_LANES_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/session/lane_receiver.h"
#include "weft/transport/internal/session/lane_sender.h"
#include "weft/transport/internal/session/loans.h"
#include "weft/transport/internal/session/session.h"
#include "weft/transport/internal/wire/frame.h"
#include "weft/transport/op.h"

namespace weft::internal {

class Lanes {
 public:
  Lanes(Session& session, Loans& loans);
  void Open(const Hello& peer);

  LaneSender& sender(int lane) { return senders_[lane]; }
  LaneReceiver& receiver(int lane) { return receivers_[lane]; }

  // The user's call that sends on `lane`, for messages.
  static const char* SendName(Lane lane) {
    return lane == kStreamLane  ? "StreamSend"
           : lane == kAheadLane ? "SendAhead"
                                : "Send";
  }
  bool Accepts(Lane lane, size_t size) const {
    return session_.status().ok() &&
           (lane == kStreamLane ? !senders_[kStreamLane].shut_down()
                                : size <= max_message_size_);
  }
  uint64_t max_message_size() const { return max_message_size_; }
  // The operation for a send that is not accepted, and for one that is: see
  // LaneSender::Send.
  Op<void> Refuse(Lane lane, size_t size);
  Op<void> Send(Lane lane, const Outgoing& outgoing, OpState* gate) {
    Counters& counters = session_.counters();
    if (lane == kStreamLane) {
      counters.stream_bytes_sent += outgoing.size;
    } else if (lane != kGroupLane) {
      ++counters.messages_sent;
      counters.message_bytes_sent += outgoing.size;
    }
    return senders_[lane].Send(SendName(lane), outgoing, gate);
  }

  bool senders_idle() const {
    static_assert(kLaneCount == 4);
    return senders_[0].idle() && senders_[1].idle() && senders_[2].idle() &&
           senders_[3].idle();
  }
  // Whether PumpReceivers has work. A no is remembered until that can change.
  bool ReceiversBusy() {
    if (receivers_due_ && receivers_[0].idle() && receivers_[1].idle() &&
        receivers_[2].idle() && receivers_[3].idle()) {
      receivers_due_ = false;
    }
    return receivers_due_;
  }
  void PumpReceivers(bool link_works) {
    if (!receivers_due_) return;
    for (LaneReceiver& receiver : receivers_) {
      receiver.Settle();
      if (link_works && !session_.failed()) receiver.ReturnCredit();
    }
    receivers_due_ = false;
  }

  // Each applies to every lane.
  void Discard(const absl::Status& error);
  void EndSenders(const absl::Status& error);
  void EndReceivers(const absl::Status& status);
  uint64_t bytes_sent() const;
  uint64_t bytes_received() const;

 private:
  Session& session_;
  bool receivers_due_ = false;
  uint64_t max_message_size_ = 0;  // The smaller of the two sides'.
  uint64_t peer_max_message_size_ = 0;
  std::array<LaneSender, kLaneCount> senders_;
  std::array<LaneReceiver, kLaneCount> receivers_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_SESSION_LANES_H_
