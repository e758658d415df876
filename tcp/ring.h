// One side of a two-way byte channel in shared memory. No other connection
// shares it, so a peer that dies in mid-write harms nobody else.
//
// Each direction has a circle of slots, one for each send and each a cache
// line. A short send travels in its slot, so the reader gets it with the line
// that it polls. A longer one stays where it was written, in a circle of bytes.

#ifndef WEFT_TCP_RING_H_
#define WEFT_TCP_RING_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "absl/functional/function_ref.h"
#include "weft/tcp/segment.h"

namespace weft::tcp {

class Ring {
 public:
  static constexpr size_t kSlots = 1024;
  static constexpr size_t kSlotBytes = 56;
  // Larger than a core's own cache, out of which the peer copies more slowly
  // than out of the shared one.
  static constexpr size_t kBulkBytes = size_t{2} << 20;
  // Bulk is handed out in multiples of this, so no reservation is smaller.
  static constexpr size_t kBulkUnit = 256;
  // Small enough that the reader copies one send while the next is written.
  static constexpr size_t kMaxSend = size_t{32} << 10;

  // One side creates the ring, and the other attaches it by name.
  static std::optional<Ring> Create();
  static std::optional<Ring> Attach(const SegmentName& name);
  const SegmentName& name() const { return segment_.name(); }

  // Where to write the next send. Empty if the ring is full.
  std::span<std::byte> Reserve();
  // Sends the first `size` of those bytes. True if the peer must be woken.
  [[nodiscard]] bool Send(size_t size);
  // Whether Reserve has failed, and would now succeed. True once for each time.
  bool Unblocked() { return blocked_ && !(blocked_ = !HasRoom()); }

  bool readable() const {
    return in_->slots[received_.slots % kSlots].stamp.load(
               std::memory_order_seq_cst) == Stamp(received_.slots);
  }

  struct Receipt {
    size_t bytes = 0;
    bool wake_peer = false;
    bool corrupt = false;
  };
  // Delivers what has arrived, up to a ringful.
  Receipt Receive(absl::FunctionRef<void(std::span<const std::byte>)> deliver);

  // Asks to be woken by the next send, and by room if Reserve has failed.
  // False, and still awake, if either has come already.
  bool Sleep();
  void Wake();

  // Gives the outgoing pages back to the system, if nothing has been sent since
  // the last call and the peer has read everything.
  void Trim();

 private:
  static constexpr size_t kLine = 64;
  // Keeps apart what different sides write: a CPU fetches lines in pairs.
  static constexpr size_t kApart = 2 * kLine;
  static constexpr size_t kLargestPage = size_t{64} << 10;

  // Running totals, which wrap.
  struct Position {
    uint32_t slots = 0;
    uint32_t bulk = 0;
    bool operator==(const Position&) const = default;
  };

  enum WakeOn : uint32_t { kNothing = 0, kData = 1, kRoom = 2 };

  // What one side tells the other.
  struct Notice {
    alignas(kApart) std::atomic<Position> received;
    alignas(kApart) std::atomic<uint32_t> wake_on;
  };

  struct alignas(kLine) Slot {
    std::atomic<uint32_t> stamp;  // Written last.
    std::atomic<uint32_t> size;
    std::byte bytes[kSlotBytes];
  };

  struct Direction {
    Slot slots[kSlots];
    std::byte bulk[kBulkBytes];
  };
  static_assert(sizeof(Direction) % kLargestPage == 0);

  struct Layout {
    Direction directions[2];
    Notice notices[2];
  };

  Ring(Segment segment, int side);

  // Differs from lap to lap, and from the zero of a fresh or trimmed page.
  static uint32_t Stamp(uint32_t slot) { return slot | 1U << 31; }

  size_t FreeBulk() const { return kBulkBytes - (sent_.bulk - freed_.bulk); }
  bool HasRoom();
  bool PeerWakesOn(WakeOn event);

  Segment segment_;
  Direction* out_;
  const Direction* in_;
  Notice* mine_;
  Notice* theirs_;

  Position sent_;
  Position freed_;  // The peer's `received`, when it was last looked at.
  Position received_;
  bool blocked_ = false;
  bool reserved_ = false;
  uint32_t slots_at_last_trim_ = 0;
  bool trimmed_ = true;
};

}  // namespace weft::tcp

#endif  // WEFT_TCP_RING_H_
