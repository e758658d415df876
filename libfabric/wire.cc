#include "weft/libfabric/wire.h"

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/base/codec.h"

namespace weft::libfabric {
namespace {

using internal::Decoder;
using internal::Encoder;

void AddTarget(Encoder& out, const Target& target) {
  out.Add<uint64_t>(target.address).Add<uint64_t>(target.key);
}

Target ReadTarget(Decoder& in) {
  return {in.Read<uint64_t>(), in.Read<uint64_t>()};
}

}  // namespace

std::string Ticket::Encode() const {
  Encoder out;
  out.AddString(provider).AddString(name).Add<uint32_t>(link);
  out.Add<uint8_t>(nic).Add<uint8_t>(depth).Add<uint32_t>(message_size);
  AddTarget(out, overflow);
  return out.Add<uint16_t>(mtu).Finish();
}

absl::StatusOr<Ticket> Ticket::Decode(std::string_view bytes) {
  Decoder in(bytes);
  Ticket ticket = {std::string(in.ReadString()),
                   std::string(in.ReadString()),
                   in.Read<uint32_t>(),
                   in.Read<uint8_t>(),
                   in.Read<uint8_t>(),
                   in.Read<uint32_t>(),
                   ReadTarget(in),
                   in.Read<uint16_t>()};
  if (!in.ok() || ticket.depth < kMinDepth ||
      ticket.message_size < kMinMessage) {
    return absl::UnavailableError("protocol error: a malformed ticket");
  }
  return ticket;
}

std::string EncodeKey(std::span<const KeyEntry> entries) {
  Encoder out;
  for (const KeyEntry& entry : entries) {
    AddTarget(out.Add<uint8_t>(entry.nic), entry.start);
  }
  return out.Finish();
}

absl::StatusOr<std::vector<KeyEntry>> DecodeKey(std::string_view bytes) {
  Decoder in(bytes);
  std::vector<KeyEntry> entries;
  do {
    entries.push_back({in.Read<uint8_t>(), ReadTarget(in)});
    if (!in.ok() || entries.back().nic >= 64) {
      return absl::InvalidArgumentError("the libfabric key is malformed");
    }
  } while (!in.finished());
  return entries;
}

}  // namespace weft::libfabric
