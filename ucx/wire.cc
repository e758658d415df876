#include "weft/ucx/wire.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/codec.h"

namespace weft::ucx {
namespace {

using internal::Decoder;
using internal::Encoder;

constexpr uint32_t kMagic = 0x58435557;  // "WUCX"

void AddName(const SegmentName& name, Encoder& out) {
  out.Add<uint32_t>(name.id).Add<uint64_t>(name.nonce).Add<uint64_t>(name.size);
}

SegmentName ReadName(Decoder& in) {
  return {.id = in.Read<uint32_t>(),
          .nonce = in.Read<uint64_t>(),
          .size = in.Read<uint64_t>()};
}

}  // namespace

size_t Greeting::Size(std::string_view start) {
  if (!Decode(start.substr(0, kFixedSize)).ok()) return kFixedSize;
  return kFixedSize + internal::LoadLittle<uint16_t>(&start[kFixedSize - 2]);
}

std::string Greeting::Encode() const {
  Encoder out;
  out.Add<uint32_t>(kMagic).Add<uint8_t>(kWireVersion).Add<uint64_t>(domain);
  AddName(ring, out);
  out.Add<uint16_t>(mtu).Add<uint16_t>(static_cast<uint16_t>(beacon.size()));
  return out.Finish() + beacon;
}

absl::StatusOr<Greeting> Greeting::Decode(std::string_view bytes) {
  Decoder in(bytes);
  if (in.Read<uint32_t>() != kMagic) {
    return absl::FailedPreconditionError("the peer speaks UCX, but not Weft");
  }
  if (const uint8_t version = in.Read<uint8_t>(); version != kWireVersion) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the peer speaks version %d of Weft's UCX link, and this is version %d",
        version, kWireVersion));
  }
  return Greeting{.domain = in.Read<uint64_t>(),
                  .ring = ReadName(in),
                  .mtu = in.Read<uint16_t>(),
                  .beacon = std::string(bytes.substr(kFixedSize))};
}

std::string Key::Encode() const {
  Encoder out;
  out.Add<uint8_t>(kWireVersion);
  AddName(segment, out);
  out.Add<uint8_t>(writable).Add<uint64_t>(address).AddString(rkey);
  return out.Finish();
}

absl::StatusOr<Key> Key::Decode(std::string_view bytes) {
  Decoder in(bytes);
  const uint8_t version = in.Read<uint8_t>();
  Key key = {.segment = ReadName(in),
             .writable = in.Read<uint8_t>() != 0,
             .address = in.Read<uint64_t>(),
             .rkey = std::string(in.ReadString())};
  if (version != kWireVersion || !in.finished()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the key's UCX part is not of version %d", kWireVersion));
  }
  return key;
}

}  // namespace weft::ucx
