#include "weft/verbs/wire.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/base/codec.h"

namespace weft::verbs {
namespace {

using internal::Decoder;
using internal::Encoder;

constexpr uint16_t kMagic = 'W' | 'V' << 8;
constexpr uint8_t kVersion = 1;
constexpr uint32_t kMax24Bits = 0xffffff;

// A UCX listener trusts a caller's private data, and aborts on most. It reads a
// length, a status, eight bytes that it does not check, and then a version. The
// terms are framed so that it finds only a version that it does not know.
constexpr uint16_t kUcxLengthAndStatus = 9;
constexpr uint8_t kUnknownUcxVersion = 0xff;

void AddTerms(Encoder& out, const Terms& terms) {
  out.Add<uint16_t>(kMagic)
      .Add<uint8_t>(kVersion)
      .Add<uint8_t>(terms.nic)
      .Add<uint8_t>(static_cast<uint8_t>(terms.mtu))
      .Add<uint8_t>(terms.read_depth)
      .Add<uint16_t>(terms.receive_depth);
}

std::optional<Terms> ReadTerms(Decoder& in) {
  if (in.Read<uint16_t>() != kMagic || in.Read<uint8_t>() != kVersion) {
    return std::nullopt;
  }
  const auto nic = in.Read<uint8_t>();
  const auto mtu = in.Read<uint8_t>();
  const auto read_depth = in.Read<uint8_t>();
  const auto receive_depth = in.Read<uint16_t>();
  if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096 || read_depth == 0 ||
      receive_depth < kMinReceiveDepth) {
    return std::nullopt;
  }
  return Terms{nic, static_cast<ibv_mtu>(mtu), read_depth, receive_depth};
}

// Zeros are the defaults, because InfiniBand pads private data with them.
void AddLaterTerms(Encoder& out, const Terms& terms) {
  if (terms.serves_atomics && terms.word == ExposedWord{}) return;
  out.Add<uint8_t>(!terms.serves_atomics)
      .Add<uint64_t>(terms.word.address)
      .Add<uint32_t>(terms.word.rkey);
}

Terms WithLaterTerms(Terms terms, Decoder& in) {
  const bool serves_atomics = in.Read<uint8_t>() == 0;
  const ExposedWord word = {in.Read<uint64_t>(), in.Read<uint32_t>()};
  if (in.ok()) {
    terms.serves_atomics = serves_atomics;
    terms.word = word;
  }
  return terms;
}

absl::Status Malformed(const std::string& what) {
  return absl::InvalidArgumentError(
      "the verbs " + what + " is malformed, or from another version of Weft");
}

}  // namespace

std::string EncodeTerms(const Terms& terms) {
  Encoder out;
  AddTerms(out.Add<uint16_t>(kUcxLengthAndStatus), terms);
  AddLaterTerms(out.Add<uint8_t>(kUnknownUcxVersion), terms);
  return out.Finish();
}

absl::StatusOr<Terms> DecodeTerms(std::string_view bytes) {
  Decoder in(bytes);
  if (in.Read<uint16_t>() == kUcxLengthAndStatus) {
    if (const std::optional<Terms> terms = ReadTerms(in)) {
      in.Read<uint8_t>();  // UCX's version.
      return WithLaterTerms(*terms, in);
    }
  }
  return absl::UnavailableError(
      "the peer does not speak this version of Weft's verbs protocol");
}

std::string EncodeRefusal(Refusal refusal) {
  return Encoder()
      .Add<uint16_t>(kMagic)
      .Add<uint8_t>(static_cast<uint8_t>(refusal))
      .Finish();
}

absl::Status RefusalStatus(std::string_view bytes) {
  Decoder in(bytes);
  if (in.Read<uint16_t>() == kMagic) {
    switch (static_cast<Refusal>(in.Read<uint8_t>())) {
      case Refusal::kRejected:
        return absl::PermissionDeniedError("the connection was rejected");
      case Refusal::kRoute:
        return absl::UnavailableError(
            "the listener's options do not allow the device or interface that "
            "the call arrived on");
      case Refusal::kVersion:
        return absl::UnavailableError(
            "the listener speaks another version of Weft's verbs protocol");
      case Refusal::kResources:
        return absl::UnavailableError(
            "the listener could not set up a queue pair");
    }
  }
  return absl::UnavailableError(
      "connection refused: is a verbs listener running there?");
}

std::string EncodeTicket(const Ticket& ticket) {
  Encoder out;
  AddTerms(out, ticket.terms);
  out.Add<uint8_t>(static_cast<uint8_t>(ticket.address.type));
  for (const uint8_t byte : ticket.address.gid) out.Add<uint8_t>(byte);
  out.Add<uint16_t>(ticket.address.lid)
      .Add<uint8_t>(ticket.address.needs_grh)
      .Add<uint32_t>(ticket.queue_pair)
      .Add<uint32_t>(ticket.first_packet);
  AddLaterTerms(out, ticket.terms);
  return out.Finish();
}

absl::StatusOr<Ticket> DecodeTicket(std::string_view bytes) {
  Decoder in(bytes);
  const std::optional<Terms> terms = ReadTerms(in);
  Ticket ticket;
  ticket.address.type = static_cast<GidType>(in.Read<uint8_t>());
  for (uint8_t& byte : ticket.address.gid) byte = in.Read<uint8_t>();
  ticket.address.lid = in.Read<uint16_t>();
  ticket.address.needs_grh = in.Read<uint8_t>() != 0;
  ticket.queue_pair = in.Read<uint32_t>();
  ticket.first_packet = in.Read<uint32_t>();
  if (!terms || !in.ok() || ticket.address.type > GidType::kRoceV2 ||
      ticket.queue_pair > kMax24Bits || ticket.first_packet > kMax24Bits) {
    return Malformed("ticket");
  }
  ticket.terms = WithLaterTerms(*terms, in);
  return ticket;
}

const Key::Entry* Key::On(uint8_t nic) const {
  const auto entry = std::ranges::find(entries, nic, &Entry::nic);
  return entry != entries.end() ? &*entry : nullptr;
}

std::string EncodeKey(const Key& key) {
  Encoder out;
  out.Add<uint8_t>(kVersion)
      .Add<uint64_t>(key.address)
      .Add<uint8_t>(static_cast<uint8_t>(key.entries.size()));
  for (const Key::Entry& entry : key.entries) {
    out.Add<uint8_t>(entry.nic).Add<uint32_t>(entry.rkey);
  }
  const auto relaxed = [](const auto& entry) {
    return entry.relaxed_rkey != 0;
  };
  if (std::ranges::any_of(key.entries, relaxed)) {
    for (const Key::Entry& entry : key.entries) {
      out.Add<uint32_t>(entry.relaxed_rkey);
    }
  }
  return out.Finish();
}

absl::StatusOr<Key> DecodeKey(std::string_view bytes) {
  Decoder in(bytes);
  const auto version = in.Read<uint8_t>();
  Key key;
  key.address = in.Read<uint64_t>();
  key.entries.resize(in.Read<uint8_t>());
  for (Key::Entry& entry : key.entries) {
    entry.nic = in.Read<uint8_t>();
    entry.rkey = in.Read<uint32_t>();
  }
  if (version != kVersion || !in.ok()) return Malformed("key");
  if (in.rest().size() >= key.entries.size() * sizeof(uint32_t)) {
    for (Key::Entry& entry : key.entries) {
      entry.relaxed_rkey = in.Read<uint32_t>();
    }
  }
  return key;
}

}  // namespace weft::verbs
