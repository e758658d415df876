#include "weft/transport/internal/session/lanes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"

namespace weft::internal {

Lanes::Lanes(Session& session, Loans& loans)
    : session_(session),
      senders_{{{session, loans, kStreamLane},
                {session, loans, kMessageLane},
                {session, loans, kGroupLane},
                {session, loans, kAheadLane}}},
      receivers_{{{session, kStreamLane, receivers_due_},
                  {session, kMessageLane, receivers_due_},
                  {session, kGroupLane, receivers_due_},
                  {session, kAheadLane, receivers_due_}}} {
  receivers_[kMessageLane].Follow(receivers_[kAheadLane]);
}

void Lanes::Open(const Hello& peer) {
  peer_max_message_size_ = peer.max_message_size;
  max_message_size_ = std::min<uint64_t>(
      session_.context()->options.max_message_size, peer.max_message_size);
  for (LaneSender& sender : senders_) sender.Open(peer.window);
}

Op<void> Lanes::Refuse(Lane lane, size_t size) {
  if (!session_.status().ok()) return session_.Ended<void>(SendName(lane));
  return session_.Refused<void>(
      SendName(lane),
      lane == kStreamLane
          ? absl::FailedPreconditionError("the stream was shut down here")
          : absl::ResourceExhaustedError(absl::StrFormat(
                "the message has %d bytes, and max_message_size is %d here and "
                "%d at the peer",
                size, session_.context()->options.max_message_size,
                peer_max_message_size_)));
}

void Lanes::Discard(const absl::Status& error) {
  for (LaneReceiver& receiver : receivers_) receiver.Discard(error);
}

void Lanes::EndSenders(const absl::Status& error) {
  for (LaneSender& sender : senders_) sender.End(error);
}

void Lanes::EndReceivers(const absl::Status& status) {
  for (LaneReceiver& receiver : receivers_) receiver.End(status);
}

uint64_t Lanes::bytes_sent() const {
  uint64_t total = 0;
  for (const LaneSender& sender : senders_) total += sender.sent();
  return total;
}

uint64_t Lanes::bytes_received() const {
  uint64_t total = 0;
  for (const LaneReceiver& receiver : receivers_) total += receiver.received();
  return total;
}

}  // namespace weft::internal
