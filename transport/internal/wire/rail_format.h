// What two sides tell each other of their ports and rails. docs/formats.md
// describes it.

#ifndef WEFT_TRANSPORT_INTERNAL_WIRE_RAIL_FORMAT_H_
#define WEFT_TRANSPORT_INTERNAL_WIRE_RAIL_FORMAT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {

inline constexpr size_t kMaxRails = 8;

// Bit i stands for port i of a side's list.
using PortSet = uint32_t;
static_assert(backend::Port::kMax <= 32);

// The detail of a kRail frame.
enum class RailFrame : uint8_t {
  kGreeting,   // value: the rail's serial. The first on each further rail.
  kBytes,      // value: their position; payload: frames. Only on the socket.
  kAck,        // value: the position up to which bytes have come
  kPorts,      // value: the PortSet that is up; above it, a count of changes
  kWanted,     // value: how many rails; payload: RailWish
  kTicket,     // value: the rail's serial; payload: FabricTicket
  kStopped,    // value: the rail's serial; payload: 1 if it was lost; why
  kAskWindow,  // value: the number of a window whose rail has stopped
  kWindow,     // value: that number; payload: WindowKey
};

inline Frame FrameOf(RailFrame kind, uint64_t value) {
  return {FrameType::kRail, static_cast<uint8_t>(kind), 0, value};
}

// Hello::ports.
struct PortList {
  std::vector<backend::Port> ports = {};
  PortSet up = 0;
  uint8_t max_rails = 1;
  // The one that the link of this Hello is on.
  uint8_t used = FabricTicket::kNoPort;

  std::string Encode() const;
  // An empty string is an empty list.
  static absl::StatusOr<PortList> Decode(std::string_view bytes);
};

// Which rail a side would have next.
struct RailWish {
  backend::Devices own = backend::kAllDevices;
  backend::Devices peer = backend::kAllDevices;
  // Whether a transfer can take no other. Such a wish is answered by a kPorts.
  bool needed = false;

  std::string Encode() const;
  // From the receiver's point of view.
  static std::optional<RailWish> Decode(std::string_view bytes);
};

// A window on an endpoint with rails, as a grant's key has it.
struct WindowKey {
  static constexpr uint64_t kNoRail = 0;
  static constexpr uint64_t kRevoked = UINT64_MAX;  // Only in a kWindow.

  uint64_t number = 0;
  uint64_t rail = kNoRail;  // The serial of the one that it works on.
  std::string key = {};     // The backend's.

  std::string Encode() const;
  // Nothing for any other key.
  static std::optional<WindowKey> Decode(std::string_view bytes);
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_WIRE_RAIL_FORMAT_H_
