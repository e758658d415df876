#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/testing/checks.h"
#include "weft/testing/configuration.h"
#include "weft/testing/model/moves.h"

namespace weft::testing::model {
namespace {

using Kind = Pending::Kind;

std::string_view Text(std::span<char> bytes) {
  return {bytes.data(), bytes.size()};
}

void FollowMessage(Side& side, const char* name, Op<void> op, bool usable,
                   Tag tag, std::span<char> buffer) {
  // UCX may hold a whole message, and so may a verbs link that is parking.
  const bool may_hold =
      configuration().backend == "ucx" || configuration().rdma;
  side.Track<void>(
      std::move(op), usable,
      {name,
       LinkCanStall() ? Kind::kHolding : Kind::kHarmless,
       {buffer},
       [&side, tag, may_hold] {
         side.messages.WithdrawMessage(tag, may_hold || side.over());
       }},
      [&side, tag](absl::Status&) { side.messages.NoteDone(tag); });
}

void ExpectStreamEnd(Side& side, size_t wanted) {
  const Side& peer = *side.peer;
  if (!peer.closed && !peer.shut_down) Fail("The stream ended by itself");
  if (peer.stream.unread_bytes() >= wanted) Fail("The stream lost its tail");
}

// Notes any error as the end of the messages, and checks a clean one.
Pending ReceivingMessage(const char* name, Side& side) {
  return {.name = name,
          .kind = Kind::kReceive,
          .foresees = [&side](const absl::Status& error) {
            side.messages_ended = true;
            return absl::IsOutOfRange(error) && side.peer->closed &&
                   side.peer->messages.drained();
          }};
}

}  // namespace

void SendStream(Side& side, size_t size) {
  if (side.shut_down) return;
  const std::span<char> buffer = side.NewBuffer(size);
  const bool usable = side.endpoint.status().ok();
  const Tag tag{side.dice.Next()};
  if (buffer.empty()) return;
  if (usable) side.stream.Send(tag, Text(buffer));
  Endpoint& endpoint = side.endpoint;
  const auto form = side.dice.Between(0, 2);
  side.Track<void>(form == 0   ? endpoint.StreamSend(buffer)
                   : form == 1 ? endpoint.StreamSend(side.SliceOf(buffer))
                               : endpoint.StreamSend(std::string(Text(buffer))),
                   usable,
                   {"StreamSend",
                    Kind::kHolding,
                    {buffer},
                    [&side, tag] {
                      if (!side.over()) side.stream.Withdraw(tag);
                    }},
                   [&side, tag](absl::Status&) { side.stream.NoteDone(tag); });
}

void SendMessage(Side& side, size_t size) {
  const std::span<char> buffer = side.NewBuffer(size);
  const bool usable = side.endpoint.status().ok();
  const Tag tag{side.dice.Next()};
  if (usable) side.messages.Send(tag, Text(buffer));
  const size_t cut = side.dice.Between(0, buffer.size());
  const Bytes parts[] = {buffer.first(cut), {}, buffer.subspan(cut)};
  Endpoint& endpoint = side.endpoint;
  const auto form = side.dice.Between(0, 3);
  FollowMessage(side, "Send",
                form == 0   ? endpoint.Send(buffer, tag)
                : form == 1 ? endpoint.Send(side.SliceOf(buffer), tag)
                : form == 2 ? endpoint.Send(absl::MakeConstSpan(parts), tag)
                            : endpoint.Send(std::string(Text(buffer)), tag),
                usable, tag, buffer);
}

void SendAhead(Side& side, size_t size) {
  const std::span<char> buffer =
      side.NewBuffer(size % (Endpoint::kMaxSentAhead + 1));
  const bool usable = side.endpoint.status().ok();
  const Tag tag{side.dice.Next()};
  if (usable) side.messages.SendAhead(tag, Text(buffer));
  FollowMessage(side, "SendAhead", side.endpoint.SendAhead(buffer, tag), usable,
                tag, buffer);
}

void ReceiveStream(Side& side, size_t size) {
  // Its own buffer, so that a used-up arena cannot stop the last reading.
  const auto buffer = std::make_shared<std::string>(size + 1, kCanary);
  side.Track<size_t>(side.endpoint.StreamRecv(*buffer), /*usable=*/true,
                     {.name = "StreamRecv",
                      .kind = Kind::kReceive,
                      .foresees =
                          [&side](const absl::Status&) {
                            side.stream_ended = true;
                            return false;
                          }},
                     [&side, buffer](absl::StatusOr<size_t>& count) {
                       side.peer->stream.ReceiveStream(
                           std::string_view(*buffer).substr(0, *count));
                       if (*count > 0) return;
                       ExpectStreamEnd(side, 1);
                       side.stream_ended = true;
                     });
}

void ReceiveAll(Side& side, size_t size) {
  const std::span<char> buffer = side.NewBuffer(size);
  side.Track<void>(side.endpoint.StreamRecvAll(buffer), /*usable=*/true,
                   {.name = "StreamRecvAll",
                    .kind = Kind::kReceive,
                    .buffers = {buffer},
                    .foresees =
                        [&side, buffer](const absl::Status& error) {
                          if (!absl::IsOutOfRange(error)) return false;
                          ExpectStreamEnd(side, buffer.size());
                          return true;
                        }},
                   [&side, buffer](absl::Status&) {
                     side.peer->stream.ReceiveStream(Text(buffer));
                   });
}

void ReceiveMessage(Side& side, size_t /*size*/) {
  side.Track<Message>(
      side.endpoint.Recv(), /*usable=*/true, ReceivingMessage("Recv", side),
      [&side](absl::StatusOr<Message>& message) {
        side.peer->messages.ReceiveMessage(message->tag, message->bytes);
      });
}

void ReceiveInto(Side& side, size_t size) {
  const std::span<char> buffer = side.NewBuffer(size);
  Pending what = ReceivingMessage("RecvInto", side);
  what.buffers = {buffer};
  what.foresees = [&side, buffer,
                   otherwise = what.foresees](const absl::Status& error) {
    return (absl::IsResourceExhausted(error) &&
            side.peer->messages.unread_bytes() > buffer.size()) ||
           otherwise(error);
  };
  side.Track<MessageInfo>(side.endpoint.RecvInto(buffer), /*usable=*/true,
                          std::move(what),
                          [&side, buffer](absl::StatusOr<MessageInfo>& info) {
                            side.peer->messages.ReceiveMessage(
                                info->tag, Text(buffer.first(info->size)));
                          });
}

void Peek(Side& side, size_t /*size*/) {
  side.Track<MessageInfo>(side.endpoint.Peek(), /*usable=*/true,
                          ReceivingMessage("Peek", side),
                          [&side](absl::StatusOr<MessageInfo>& info) {
                            side.peer->messages.Peek(*info);
                          });
}

void ShutDown(Side& side, size_t /*size*/) {
  if (side.shut_down || !side.endpoint.status().ok()) return;
  side.shut_down = true;
  side.memory.NoteSend();
  side.Track(side.endpoint.StreamShutdown(), /*usable=*/true,
             {.name = "StreamShutdown",
              .kind = Kind::kHarmless,
              .on_withdrawn = [&side] { side.shut_down = false; }});
}

void Close(Side& side, size_t /*size*/) {
  // One that follows the peer's has no say in what that stranded.
  const bool first = side.endpoint.status().ok();
  side.closed = true;
  side.memory.NoteSend();
  side.Track<void>(side.endpoint.Close(), /*usable=*/true,
                   {.name = "Close",
                    .kind = Kind::kClose,
                    .foresees =
                        [&side](const absl::Status& error) {
                          if (absl::IsAborted(error)) {
                            return side.memory.MayHaveLostAPostedPut();
                          }
                          return side.aborted &&
                                 absl::IsFailedPrecondition(error);
                        }},
                   [&side, first](absl::Status&) {
                     if (!first) return;
                     side.closed_cleanly = true;
                     side.memory.ExpectPutsVisible(side.memory.size());
                   });
}

}  // namespace weft::testing::model
