// An endpoint's stream, messages and end. Get and put are in endpoint_rma.cc,
// keys and grants in memory.cc.

#include "weft/transport/endpoint.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/connection/connection.h"
#include "weft/transport/internal/group/group_lane.h"
#include "weft/transport/internal/rma/key_state.h"
#include "weft/transport/internal/rma/validation.h"
#include "weft/transport/internal/session/lane_receiver.h"
#include "weft/transport/internal/session/lane_sender.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft {
namespace internal {
namespace {

using ReceiveKind = LaneReceiver::Kind;

const char* SendName(Lane lane) {
  return lane == kStreamLane ? "StreamSend" : "Send";
}

uint64_t MaxMessageSize(const Connection& connection) {
  return std::min<uint64_t>(connection.context()->options.max_message_size,
                            connection.peer().max_message_size);
}

Op<void> RefuseSend(Connection& connection, Lane lane, size_t size) {
  if (!connection.status().ok()) {
    return connection.Failed<void>(
        connection.Error(SendName(lane), connection.status()));
  }
  return connection.Failed<void>(connection.Refusal(
      SendName(lane),
      lane == kStreamLane
          ? absl::FailedPreconditionError("the stream was shut down here")
          : absl::ResourceExhaustedError(absl::StrFormat(
                "the message has %d bytes, and max_message_size is %d here and "
                "%d at the peer",
                size, connection.context()->options.max_message_size,
                connection.peer().max_message_size))));
}

Op<void> Send(Connection* connection, Lane lane, const Outgoing& outgoing) {
  if (connection == nullptr) return {};
  LaneSender& sender = connection->sender(lane);
  if (!connection->status().ok() ||
      (lane == kStreamLane ? sender.shut_down()
                           : outgoing.size > MaxMessageSize(*connection)))
      [[unlikely]] {
    return RefuseSend(*connection, lane, outgoing.size);
  }
  Counters& counters = connection->counters();
  if (lane == kStreamLane) {
    counters.stream_bytes_sent += outgoing.size;
  } else if (lane == kMessageLane) {
    ++counters.messages_sent;
    counters.message_bytes_sent += outgoing.size;
  }
  Op<void> op =
      sender.Send(SendName(lane), outgoing, connection->one_sided().Gate());
  connection->AfterCall();
  return op;
}

Op<void> SendBytes(Connection* connection, Lane lane, Bytes bytes, Tag tag) {
  return Send(connection, lane, {{&bytes, 1}, bytes.size(), tag});
}

Op<void> SendSlice(Connection* connection, Lane lane, LocalSlice slice,
                   Tag tag) {
  if (connection == nullptr) return {};
  if (!IsValid(*connection, slice, /*written=*/false)) {
    return connection->Failed<void>(connection->Refusal(
        SendName(lane), Explain(*connection, slice, /*written=*/false)));
  }
  const Bytes bytes = slice.const_bytes();
  return Send(connection, lane,
              {{&bytes, 1}, bytes.size(), tag, SliceAccess::native(slice)});
}

Op<void> SendString(Connection* connection, Lane lane, std::string& text,
                    Tag tag) {
  const Bytes bytes = text;
  return Send(connection, lane,
              {{&bytes, 1}, bytes.size(), tag, nullptr, &text});
}

template <class T>
Op<T> Receive(Connection* connection, Lane lane, ReceiveKind kind,
              MutableBytes into = {}) {
  if (connection == nullptr) return {};
  return OpAccess::Wrap<T>(connection->receiver(lane).Receive(kind, into));
}

}  // namespace

Op<void> SendOnGroupLane(Endpoint& endpoint, std::string bytes, Tag tag) {
  return SendString(OwnerAccess::State(endpoint), kGroupLane, bytes, tag);
}

Op<Message> RecvOnGroupLane(Endpoint& endpoint) {
  return Receive<Message>(OwnerAccess::State(endpoint), kGroupLane,
                          ReceiveKind::kRecv);
}

}  // namespace internal

using internal::kMessageLane;
using internal::kStreamLane;
using internal::ReceiveKind;

Op<void> Endpoint::StreamSend(Bytes bytes) {
  return internal::SendBytes(state_.get(), kStreamLane, bytes, {});
}

Op<void> Endpoint::StreamSend(LocalSlice slice) {
  return internal::SendSlice(state_.get(), kStreamLane, slice, {});
}

Op<void> Endpoint::StreamSendOwned(std::string text) {
  return internal::SendString(state_.get(), kStreamLane, text, {});
}

Op<size_t> Endpoint::StreamRecv(MutableBytes into) {
  if (state_ != nullptr && into.empty()) {
    return state_->Failed<size_t>(state_->Refusal(
        "StreamRecv", absl::InvalidArgumentError("the buffer is empty")));
  }
  return internal::Receive<size_t>(state_.get(), kStreamLane,
                                   ReceiveKind::kStreamRecv, into);
}

Op<void> Endpoint::StreamRecvAll(MutableBytes into) {
  return internal::Receive<void>(state_.get(), kStreamLane,
                                 ReceiveKind::kStreamRecvAll, into);
}

Op<void> Endpoint::StreamShutdown() {
  if (state_ == nullptr) return {};
  if (!state_->status().ok()) {
    return state_->Failed<void>(
        state_->Error("StreamShutdown", state_->status()));
  }
  internal::LaneSender& sender = state_->sender(kStreamLane);
  if (sender.shut_down()) return state_->loop().OkOp();
  Op<void> op = sender.Shutdown(state_->one_sided().Gate());
  state_->AfterCall();
  return op;
}

Op<void> Endpoint::Send(Bytes bytes, Tag tag) {
  return internal::SendBytes(state_.get(), kMessageLane, bytes, tag);
}

Op<void> Endpoint::Send(LocalSlice slice, Tag tag) {
  return internal::SendSlice(state_.get(), kMessageLane, slice, tag);
}

Op<void> Endpoint::Send(absl::Span<const Bytes> parts, Tag tag) {
  size_t size = 0;
  for (const Bytes part : parts) size += part.size();
  return internal::Send(state_.get(), kMessageLane,
                        {{parts.data(), parts.size()}, size, tag});
}

Op<void> Endpoint::SendOwned(std::string text, Tag tag) {
  return internal::SendString(state_.get(), kMessageLane, text, tag);
}

Op<Message> Endpoint::Recv() {
  return internal::Receive<Message>(state_.get(), kMessageLane,
                                    ReceiveKind::kRecv);
}

Op<MessageInfo> Endpoint::RecvInto(MutableBytes into) {
  return internal::Receive<MessageInfo>(state_.get(), kMessageLane,
                                        ReceiveKind::kRecvInto, into);
}

Op<MessageInfo> Endpoint::Peek() {
  return internal::Receive<MessageInfo>(state_.get(), kMessageLane,
                                        ReceiveKind::kPeek);
}

Op<void> Endpoint::Close() {
  return state_ == nullptr ? Op<void>() : state_->Close();
}

void Endpoint::Abort() {
  if (state_ != nullptr) state_->Abort("Abort was called");
}

absl::Status Endpoint::status() const {
  return state_ == nullptr ? internal::EmptyError() : state_->status();
}

Op<void> Endpoint::WhenClosed() {
  return state_ == nullptr ? Op<void>() : state_->WhenClosed();
}

Description Endpoint::description() const {
  return state_ == nullptr ? Description() : state_->description();
}

Counters Endpoint::counters() const {
  return state_ == nullptr ? Counters() : state_->counters();
}

std::string Description::ToString() const {
  return absl::StrFormat("%s to %s over %s on %s", backend, peer, lanes,
                         device);
}

}  // namespace weft
