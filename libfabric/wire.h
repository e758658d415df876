// What the libfabric backend says to its peer. See docs/formats.md.

#ifndef WEFT_LIBFABRIC_WIRE_H_
#define WEFT_LIBFABRIC_WIRE_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::libfabric {

// A place in a peer's memory, as its provider takes it.
struct Target {
  uint64_t address = 0;
  uint64_t key = 0;
  bool operator==(const Target&) const = default;
};

// What one end of a link takes. Fields may follow those that are known.
struct Ticket {
  static constexpr uint8_t kMinDepth = 8;
  static constexpr uint8_t kMaxDepth = 32;
  static constexpr uint32_t kMinMessage = 512;
  static constexpr uint8_t kNoNic = 0xff;  // Its side has no native path.

  std::string Encode() const;
  static absl::StatusOr<Ticket> Decode(std::string_view bytes);
  bool operator==(const Ticket&) const = default;

  std::string provider;  // With its layers: "verbs;ofi_rxm".
  std::string name;      // The endpoint's, from fi_getname.
  uint32_t link = 0;     // What messages to it start with.
  uint8_t nic = 0;       // The entry of its side's keys that serves it.
  uint8_t depth = 0;     // How many receives it keeps posted.
  uint32_t message_size = 0;
  Target overflow;
  uint16_t mtu = 0;  // Of its port, if that is known.
};

// A region's key: an entry for each NIC that it is registered on.
struct KeyEntry {
  uint8_t nic = 0;
  Target start;
  bool operator==(const KeyEntry&) const = default;
};
std::string EncodeKey(std::span<const KeyEntry> entries);
absl::StatusOr<std::vector<KeyEntry>> DecodeKey(std::string_view bytes);

// Starts each message. Its counts run from the start of the link, and wrap.
struct Header {
  static constexpr uint8_t kWantsAnswer = 1;

  uint32_t link;
  uint32_t overflow_written;  // Bytes that come before this message's.
  uint32_t overflow_read;
  uint8_t sequence;
  uint8_t received;  // Messages whose receives are posted again.
  uint8_t episode;   // Of the overflow that is going on, or 0.
  uint8_t flags;
};
static_assert(sizeof(Header) == 16);

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_WIRE_H_
