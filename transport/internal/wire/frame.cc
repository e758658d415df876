#include "weft/transport/internal/wire/frame.h"

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/codec.h"
#include "weft/transport/internal/base/text.h"

namespace weft::internal {

std::string Hello::Encode() const {
  Encoder out;
  out.Add<uint16_t>(kWireVersion)   // The oldest that this side speaks.
      .Add<uint16_t>(kWireVersion)  // The newest.
      .Add<uint64_t>(incarnation)
      .Add<uint64_t>(connection)
      .Add<uint64_t>(invitation)
      .Add<uint64_t>(window)
      .Add<uint64_t>(max_message_size)
      .Add<uint64_t>(features)
      .Add<uint64_t>(domain)
      .AddString(backend)
      .AddString(local)
      .AddString(peer);
  if (!ports.empty()) out.AddString(ports);
  return out.Finish();
}

absl::StatusOr<Hello> Hello::Decode(std::string_view payload) {
  Decoder decoder(payload);
  const auto oldest = decoder.Read<uint16_t>();
  const auto newest = decoder.Read<uint16_t>();
  if (decoder.ok() && (kWireVersion < oldest || kWireVersion > newest)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "one side speaks protocol versions %d to %d and the other %d; upgrade "
        "the older Weft",
        oldest, newest, kWireVersion));
  }
  Hello hello;
  hello.incarnation = decoder.Read<uint64_t>();
  hello.connection = decoder.Read<uint64_t>();
  hello.invitation = decoder.Read<uint64_t>();
  hello.window = decoder.Read<uint64_t>();
  hello.max_message_size = decoder.Read<uint64_t>();
  hello.features = decoder.Read<uint64_t>();
  hello.domain = decoder.Read<uint64_t>();
  hello.backend = decoder.ReadString();
  hello.local = decoder.ReadString();
  hello.peer = decoder.ReadString();
  // Later versions may append fields.
  if (!decoder.ok() || hello.window < kMinWindow || hello.window > kMaxWindow) {
    return absl::UnavailableError("protocol error: a malformed handshake");
  }
  hello.ports = decoder.ReadString();
  return hello;
}

std::string FabricTicket::Encode() const {
  Encoder out;
  out.AddString(invitation)
      .AddString(address)
      .Add<uint16_t>(order)
      .AddString(method);
  if (senders_port != kNoPort) {
    out.Add<uint8_t>(senders_port)
        .Add<uint8_t>(receivers_port)
        .Add<uint8_t>(attempt);
  }
  return out.Finish();
}

absl::StatusOr<FabricTicket> FabricTicket::Decode(std::string_view payload) {
  Decoder decoder(payload);
  FabricTicket ticket;
  ticket.invitation = decoder.ReadString();
  ticket.address = decoder.ReadString();
  ticket.order = decoder.Read<uint16_t>();
  ticket.method = decoder.ReadString();
  if (!decoder.ok()) {
    return absl::UnavailableError("protocol error: a malformed ticket");
  }
  if (decoder.rest().size() >= 3) {
    ticket.senders_port = decoder.Read<uint8_t>();
    ticket.receivers_port = decoder.Read<uint8_t>();
    ticket.attempt = decoder.Read<uint8_t>();
  }
  return ticket;
}

absl::Status PeersReason(const Frame& frame, std::string_view payload) {
  if (frame.type == FrameType::kReject && frame.detail != kRefusing) {
    return absl::UnavailableError(
        frame.detail == kAborting
            ? "the peer has aborted the connection"
            : "the peer has dropped the connection without a Close");
  }
  auto code = absl::StatusCode::kUnavailable;
  for (const auto known : {absl::StatusCode::kPermissionDenied,
                           absl::StatusCode::kFailedPrecondition,
                           absl::StatusCode::kResourceExhausted}) {
    if (frame.value == static_cast<uint64_t>(known)) code = known;
  }
  return {code, (frame.type == FrameType::kReject ? "the peer refused: "
                                                  : "the peer says: ") +
                    Quote(payload)};
}

}  // namespace weft::internal
