// All that the verbs backend tells a peer. Integers are little-endian.

#ifndef WEFT_VERBS_WIRE_H_
#define WEFT_VERBS_WIRE_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/base/codec.h"

namespace weft::verbs {

// The two sizes of receive buffer, header included.
inline constexpr uint32_t kSmallBuffer = 1 << 10;
inline constexpr uint32_t kLargeBuffer = 32 << 10;
inline constexpr int kMinReceiveDepth = 4;

// Receive buffers that have been posted. The large ones come first.
struct Credits {
  uint16_t count = 0;
  uint8_t large = 0;
};

// Starts every send. Immediate data would do, but iWARP has none.
struct Header {
  enum class Kind : uint8_t {
    kBytes,    // Zero or more of the link's bytes follow.
    kIdle,     // The sender has no use for large buffers.
    kGoodbye,  // The sender is about to destroy its queue pair.
    kParked,   // A u64 address and a u32 rkey follow: see parking.h.
    kFetched,  // A u32 follows: how many parked bytes the sender has read.
  };
  static constexpr uint32_t kSize = 4;
  static constexpr uint32_t kMaxSize = 16;  // With what follows, but for bytes.

  static Header Load(const std::byte* from) {
    const auto word = internal::LoadLittle<uint32_t>(from);
    return {
        static_cast<Kind>(word & 0xff),
        {static_cast<uint16_t>(word >> 16), static_cast<uint8_t>(word >> 8)}};
  }
  void Store(std::byte* to) const {
    internal::StoreLittle(to, static_cast<uint32_t>(kind) |
                                  uint32_t{credits.large} << 8 |
                                  uint32_t{credits.count} << 16);
  }

  Kind kind;
  Credits credits;
};

// A word that peers may read, through a strict key: see confirmations.h.
struct ExposedWord {
  uint64_t address = 0;  // 0 if there is none.
  uint32_t rkey = 0;

  bool operator==(const ExposedWord&) const = default;
};
// This far past it, in another cache line, is a byte that anyone may write.
inline constexpr uint32_t kScratchAt = kSmallBuffer / 2;

// Terms, tickets and keys grow only at their ends. A reader gives what is
// missing there its default, and ignores what it does not know.

// What each side states before a link comes up: rdma_cm's private data.
struct Terms {
  uint8_t nic = 0;  // Which of the sender's devices carries the link.
  ibv_mtu mtu = IBV_MTU_256;
  uint8_t read_depth = 0;      // Reads and atomics in flight, either way.
  uint16_t receive_depth = 0;  // Small buffers that are posted at the start.
  bool serves_atomics = true;  // Whether its queue pair takes them.
  ExposedWord word = {};

  bool operator==(const Terms&) const = default;
};
std::string EncodeTerms(const Terms& terms);
absl::StatusOr<Terms> DecodeTerms(std::string_view bytes);

// The private data of a rejection. The kernel's own rejections have none.
enum class Refusal : uint8_t { kRejected = 1, kRoute, kVersion, kResources };
std::string EncodeRefusal(Refusal refusal);
absl::Status RefusalStatus(std::string_view bytes);

// Where a queue pair is, for a peer that has no connection manager to ask.
struct PortAddress {
  GidType type = GidType::kInfiniBand;
  std::array<uint8_t, 16> gid = {};
  uint16_t lid = 0;
  bool needs_grh = false;  // A virtual function is not reached by LID alone.

  bool operator==(const PortAddress&) const = default;
};

struct Ticket {
  Terms terms;
  PortAddress address;
  uint32_t queue_pair = 0;
  uint32_t first_packet = 0;  // A 24-bit sequence number.

  bool operator==(const Ticket&) const = default;
};
std::string EncodeTicket(const Ticket& ticket);
absl::StatusOr<Ticket> DecodeTicket(std::string_view bytes);

// A region or window, with its rkey on each device that serves it.
struct Key {
  struct Entry {
    uint8_t nic;
    uint32_t rkey;
    // With PCI relaxed ordering. 0 if it has none. A window on memory that has
    // one repeats its rkey here.
    uint32_t relaxed_rkey = 0;

    bool operator==(const Entry&) const = default;
  };

  const Entry* On(uint8_t nic) const;  // Or null.
  bool operator==(const Key&) const = default;

  uint64_t address = 0;
  std::vector<Entry> entries;
};
std::string EncodeKey(const Key& key);
absl::StatusOr<Key> DecodeKey(std::string_view bytes);

}  // namespace weft::verbs

#endif  // WEFT_VERBS_WIRE_H_
