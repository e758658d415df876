// One side of a two-way byte channel in shared memory. No other connection
// shares it, so a peer that dies in mid-write harms nobody else.
//
// Each direction has a circle of bytes, and a few lines that take turns to say
// how far it is written. A short send is copied into its line too, so that the
// reader gets it with the line that it polls. The writer chooses where each lap
// ends, and so how much memory the circle takes.

#ifndef WEFT_TCP_RING_H_
#define WEFT_TCP_RING_H_

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "weft/tcp/segment.h"

namespace weft::tcp {

class Ring {
 public:
  // The memory of one direction. The least holds 256 KiB, and keeps the rings
  // of 64 processes under 1 GiB. The most is larger than a core's own cache,
  // out of which the peer copies more slowly than out of the shared one.
  static constexpr size_t kLeast = size_t{260} << 10;
  static constexpr size_t kMost = size_t{2} << 20;
  static constexpr size_t kMinReserve = 256;
  // Small enough that the reader copies one send while the next is written.
  static constexpr size_t kMaxSend = size_t{32} << 10;
  static constexpr size_t kShort = 56;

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
    return IsNews(in_->lines[in_line_].head.load(std::memory_order_seq_cst));
  }

  using Deliver = absl::FunctionRef<void(std::span<const std::byte>)>;
  struct Receipt {
    size_t bytes = 0;
    bool wake_peer = false;
    bool corrupt = false;
  };
  // Delivers what has arrived, up to a ringful.
  Receipt Receive(Deliver deliver);

  // Asks to be woken by the next send, and by room if Reserve has failed.
  // False, and still awake, if either has come already.
  bool Sleep();
  void Wake();

  // Whether it has carried more than short sends of late.
  bool busy() const { return streamed_ >= kLeast / 2; }
  // How much memory it may take, once its reader has shown that it keeps up.
  void Allow(size_t size);
  // Gives the outgoing pages back to the system, if nothing has been sent since
  // the last call and the peer has read everything.
  void Trim();

 private:
  // Keeps apart what different sides write: a CPU fetches lines in pairs.
  static constexpr size_t kApart = 128;
  static constexpr uint32_t kLaps = 256;
  static constexpr size_t kLines = 16;
  static constexpr size_t kHeaderSize = 3 * kApart + kLines * 64;
  static constexpr size_t kCapacity = kMost - kHeaderSize;

  struct Position {
    uint32_t offset = 0;
    uint32_t lap = 0;  // Modulo kLaps.
    bool operator==(const Position&) const = default;
  };
  struct Head {
    Position position() const {
      return {static_cast<uint32_t>(offset), static_cast<uint32_t>(lap)};
    }

    uint64_t offset : 24;
    uint64_t lap : 8;
    uint64_t lap_end : 24;  // Of the lap before.
    uint64_t copied : 8;    // The size of the last send, while `copy` holds it.
  };
  enum WakeOn : uint32_t { kNothing = 0, kData = 1, kRoom = 2 };

  struct Line {
    std::atomic<uint64_t> head;
    std::array<std::atomic<uint64_t>, kShort / sizeof(uint64_t)> copy;
  };

  struct Direction {
    uint64_t nonce;  // The segment's, in the first.
    alignas(kApart) std::atomic<Position> received;
    alignas(kApart) std::atomic<uint32_t> wake_on;  // The writer's.
    alignas(kApart) std::array<Line, kLines> lines;
    std::byte circle[kCapacity];
  };
  static_assert(sizeof(Direction) == kMost);

  Ring(Segment segment, int side);

  size_t room() const { return limit_ - sent_.offset; }
  size_t span() const {
    return (streamed_ >= kMost ? allowed_ : kLeast) - kHeaderSize;
  }
  // A line that is not has its head from an earlier turn.
  bool IsNews(uint64_t word) const {
    const Position head = std::bit_cast<Head>(word).position();
    return head.lap == received_.lap ? head.offset > received_.offset
                                     : head.lap == (received_.lap + 1) % kLaps;
  }
  bool HasRoom();
  Position ReadersPosition() const;
  void StartLap();
  // Of the circle, past `size` bytes.
  void ReleasePages(size_t size);
  // False unless the line holds all that is new.
  bool DeliverCopy(const Line& line, uint64_t word, Deliver deliver);
  void DeliverCircle(Head head, Deliver deliver, Receipt& receipt);
  void Consume(size_t size);
  bool PeerWakesOn(WakeOn event);

  Segment segment_;
  Direction* out_;
  Direction* in_;

  Position received_;
  Position sent_;
  uint32_t in_line_ = 0;
  uint32_t out_line_ = 0;
  std::array<uint64_t, kLines> heads_ = {};  // As sent, with nothing copied.
  uint32_t lap_end_ = 0;
  size_t limit_ = 0;    // Up to which this lap is known to be free.
  size_t look_at_ = 0;  // From here on, it pays to ask the reader again.
  bool blocked_ = false;
  bool reserved_ = false;
  bool sent_lately_ = false;
  size_t allowed_ = kLeast;
  // Since the pages were last released.
  size_t streamed_ = 0;
  size_t touched_ = 0;
};

}  // namespace weft::tcp

#endif  // WEFT_TCP_RING_H_
