#include "weft/tcp/wire.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "weft/transport/internal/base/codec.h"

namespace weft::tcp {

absl::Status ReadAnswer(std::string_view greeting) {
  if (greeting == kAnswered) return absl::OkStatus();
  if (greeting == kRejected) {
    return absl::PermissionDeniedError("the listener rejected the connection");
  }
  if (greeting == kOutOfDescriptors) {
    return absl::ResourceExhaustedError(
        "the listener's process is out of descriptors; raise its `ulimit -n`");
  }
  return absl::UnavailableError(
      "what listens there does not speak Weft, or is an older Weft");
}

std::string Key::Encode() const {
  return internal::Encoder()
      .Add<uint32_t>(segment.id)
      .Add<uint64_t>(segment.nonce)
      .Add<uint64_t>(segment.size)
      .Add<uint8_t>(writable ? 1 : 0)
      .Add<uint64_t>(offset)
      .Finish();
}

std::optional<Key> Key::Decode(std::string_view bytes) {
  internal::Decoder in(bytes);
  const Key key = {.segment = {.id = in.Read<uint32_t>(),
                               .nonce = in.Read<uint64_t>(),
                               .size = in.Read<uint64_t>()},
                   .writable = in.Read<uint8_t>() != 0,
                   .offset = in.Read<uint64_t>()};
  if (!in.ok()) return std::nullopt;
  return key;
}

}  // namespace weft::tcp
