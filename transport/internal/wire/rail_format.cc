#include "weft/transport/internal/wire/rail_format.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/base/codec.h"

namespace weft::internal {
namespace {

using backend::Port;

constexpr uint64_t kWindowMagic = 0x574f444e49575752;  // "RWWINDOW"
constexpr size_t kMaxName = 80;

std::string EncodePort(const Port& port) {
  Encoder out;
  out.AddString(port.name)
      .Add<uint8_t>(port.device)
      .Add<uint8_t>(static_cast<uint8_t>(port.kind))
      .Add<uint8_t>(port.prefix)
      .Add<uint8_t>(port.paths);
  for (const uint8_t byte : port.address) out.Add<uint8_t>(byte);
  return out.Finish();
}

bool DecodePort(std::string_view bytes, Port& port) {
  Decoder in(bytes);
  port.name = in.ReadString().substr(0, kMaxName);
  port.device = in.Read<uint8_t>();
  port.kind = static_cast<Port::Kind>(in.Read<uint8_t>());
  port.prefix = in.Read<uint8_t>();
  port.paths = in.Read<uint8_t>();
  for (uint8_t& byte : port.address) byte = in.Read<uint8_t>();
  return in.ok() && port.device < 64 && port.prefix <= 128 && port.paths > 0;
}

}  // namespace

std::string PortList::Encode() const {
  if (ports.empty()) return "";
  Encoder out;
  out.Add<uint32_t>(up).Add<uint8_t>(max_rails).Add<uint8_t>(used);
  out.Add<uint8_t>(static_cast<uint8_t>(ports.size()));
  for (const Port& port : ports) out.AddString(EncodePort(port));
  return out.Finish();
}

absl::StatusOr<PortList> PortList::Decode(std::string_view bytes) {
  PortList list;
  if (bytes.empty()) return list;
  Decoder in(bytes);
  list.up = in.Read<uint32_t>();
  list.max_rails = in.Read<uint8_t>();
  list.used = in.Read<uint8_t>();
  list.ports.resize(std::min<size_t>(in.Read<uint8_t>(), Port::kMax));
  bool good = list.max_rails > 0;
  for (Port& port : list.ports) good &= DecodePort(in.ReadString(), port);
  if (!good || !in.ok()) {
    return absl::UnavailableError("protocol error: a malformed list of ports");
  }
  if (list.used >= list.ports.size()) list.used = FabricTicket::kNoPort;
  return list;
}

std::string RailWish::Encode() const {
  return Encoder()
      .Add<uint64_t>(own)
      .Add<uint64_t>(peer)
      .Add<uint8_t>(needed ? 1 : 0)
      .Finish();
}

std::optional<RailWish> RailWish::Decode(std::string_view bytes) {
  Decoder in(bytes);
  RailWish wish;
  wish.peer = in.Read<uint64_t>();
  wish.own = in.Read<uint64_t>();
  wish.needed = in.Read<uint8_t>() != 0;
  if (!in.ok()) return std::nullopt;
  return wish;
}

std::string WindowKey::Encode() const {
  return Encoder()
      .Add<uint64_t>(kWindowMagic)
      .Add<uint64_t>(number)
      .Add<uint64_t>(rail)
      .AddString(key)
      .Finish();
}

std::optional<WindowKey> WindowKey::Decode(std::string_view bytes) {
  Decoder in(bytes);
  if (in.Read<uint64_t>() != kWindowMagic) return std::nullopt;
  WindowKey window;
  window.number = in.Read<uint64_t>();
  window.rail = in.Read<uint64_t>();
  window.key = in.ReadString();
  if (!in.ok()) return std::nullopt;
  return window;
}

}  // namespace weft::internal
