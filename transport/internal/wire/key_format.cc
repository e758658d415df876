#include "weft/transport/internal/wire/key_format.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/codec.h"
#include "weft/transport/internal/base/text.h"

namespace weft::internal {
namespace {

struct Format {
  const char* noun;
  uint32_t magic;
  uint8_t version;
};
constexpr Format kKey = {"key", 0x4b544657, 1};        // "WFTK"
constexpr Format kTicket = {"ticket", 0x49544657, 1};  // "WFTI"

constexpr size_t kMaxSize = size_t{16} << 20;

// Abseil has this only since 2023.
constexpr std::array<uint32_t, 256> kCrcTable = [] {
  std::array<uint32_t, 256> table = {};
  for (uint32_t i = 0; i < table.size(); ++i) {
    uint32_t crc = i;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82f63b78;
    table[i] = crc;
  }
  return table;
}();

Encoder Begin(const Format& format, std::string_view backend) {
  Encoder encoder;
  encoder.Add<uint32_t>(format.magic)
      .Add<uint8_t>(format.version)
      .AddString(backend);
  return encoder;
}

std::string Seal(Encoder& encoder) {
  return encoder.Add<uint32_t>(Checksum(encoder.bytes())).Finish();
}

absl::Status Malformed(const Format& format) {
  return absl::InvalidArgumentError(
      absl::StrFormat("the %s is malformed", format.noun));
}

// Checks the seal, and returns a decoder of what is inside.
absl::StatusOr<Decoder> Open(const Format& format, std::string_view bytes,
                             std::string_view backend) {
  constexpr size_t kSealSize = sizeof(uint32_t);
  if (bytes.size() < 2 * kSealSize || bytes.size() > kMaxSize ||
      LoadLittle<uint32_t>(bytes.data()) != format.magic) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "these %d bytes are not a Weft %s", bytes.size(), format.noun));
  }
  const std::string_view sealed = bytes.substr(0, bytes.size() - kSealSize);
  if (Checksum(sealed) != LoadLittle<uint32_t>(&bytes[sealed.size()])) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the %s is damaged or cut short: its checksum is wrong", format.noun));
  }
  Decoder decoder(sealed.substr(sizeof(format.magic)));
  if (const auto version = decoder.Read<uint8_t>(); version != format.version) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the %s has format version %d and this Weft reads %d; upgrade it",
        format.noun, version, format.version));
  }
  if (const std::string_view name = decoder.ReadString(); name != backend) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the %s is for backend %s, and this transport uses %s",
                        format.noun, Quote(name), Quote(backend)));
  }
  return decoder;
}

}  // namespace

uint32_t Checksum(std::string_view bytes) {
  uint32_t crc = UINT32_MAX;
  for (const char c : bytes) {
    crc = crc >> 8 ^ kCrcTable[(crc ^ static_cast<uint8_t>(c)) & 0xff];
  }
  return ~crc;
}

std::string PackedKey::Encode(std::string_view backend) const {
  Encoder encoder = Begin(kKey, backend);
  encoder.Add<uint64_t>(owner)
      .Add<uint64_t>(connection)
      .Add<uint64_t>(length)
      .Add<uint64_t>(secret)
      .Add<uint8_t>(static_cast<uint8_t>(access))
      .Add<uint8_t>(static_cast<uint8_t>(atomics))
      .Add<uint8_t>(skew)
      .Add<uint32_t>(preamble)
      .Add<uint32_t>(static_cast<uint32_t>(segments.size()));
  for (const Segment& segment : segments) {
    encoder.Add<uint64_t>(segment.length).AddString(segment.key);
  }
  return Seal(encoder);
}

absl::StatusOr<PackedKey> PackedKey::Decode(std::string_view bytes,
                                            std::string_view backend) {
  absl::StatusOr<Decoder> decoder = Open(kKey, bytes, backend);
  if (!decoder.ok()) return decoder.status();
  PackedKey key;
  key.owner = decoder->Read<uint64_t>();
  key.connection = decoder->Read<uint64_t>();
  key.length = decoder->Read<uint64_t>();
  key.secret = decoder->Read<uint64_t>();
  key.access = static_cast<Access>(decoder->Read<uint8_t>());
  key.atomics = static_cast<Atomics>(decoder->Read<uint8_t>());
  key.skew = decoder->Read<uint8_t>();
  key.preamble = decoder->Read<uint32_t>();
  uint64_t uncovered = key.length;
  for (auto count = decoder->Read<uint32_t>(); count > 0; --count) {
    const auto length = decoder->Read<uint64_t>();
    if (length == 0 || length > uncovered) return Malformed(kKey);
    uncovered -= length;
    key.segments.push_back({length, std::string(decoder->ReadString())});
  }
  if (!decoder->finished() || key.access > Access::kReadWrite ||
      key.atomics > Atomics::kNic || key.skew >= 8 || key.secret == 0 ||
      key.length > INT64_MAX || key.preamble % 8 != 0 ||
      (!key.segments.empty() && uncovered != 0)) {
    return Malformed(kKey);
  }
  return key;
}

std::string Ticket::Encode(std::string_view backend) const {
  Encoder encoder = Begin(kTicket, backend);
  encoder.Add<uint64_t>(nonce).Add<uint8_t>(direct ? 1 : 0).AddString(address);
  return Seal(encoder);
}

absl::StatusOr<Ticket> Ticket::Decode(std::string_view bytes,
                                      std::string_view backend) {
  absl::StatusOr<Decoder> decoder = Open(kTicket, bytes, backend);
  if (!decoder.ok()) return decoder.status();
  Ticket ticket;
  ticket.nonce = decoder->Read<uint64_t>();
  ticket.direct = decoder->Read<uint8_t>() != 0;
  ticket.address = decoder->ReadString();
  if (!decoder->finished()) return Malformed(kTicket);
  return ticket;
}

}  // namespace weft::internal
