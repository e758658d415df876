#include "weft/transport/internal/wire/frame.h"

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/codec.h"

namespace weft::internal {

std::string Hello::Encode() const {
  return Encoder()
      .Add<uint16_t>(kWireVersion)  // The oldest that this side speaks.
      .Add<uint16_t>(kWireVersion)  // The newest.
      .Add<uint64_t>(incarnation)
      .Add<uint64_t>(connection)
      .Add<uint64_t>(invitation)
      .Add<uint64_t>(window)
      .Add<uint64_t>(max_message_size)
      .Finish();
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
  // Later versions may append fields.
  if (!decoder.ok() || hello.window < kMinWindow || hello.window > kMaxWindow) {
    return absl::UnavailableError("protocol error: a malformed handshake");
  }
  return hello;
}

}  // namespace weft::internal
