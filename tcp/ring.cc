#include "weft/tcp/ring.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

namespace weft::tcp {
namespace {

uint32_t BulkTaken(size_t size) {
  return (size + Ring::kBulkUnit - 1) / Ring::kBulkUnit * Ring::kBulkUnit;
}

}  // namespace

std::optional<Ring> Ring::Create() {
  std::optional<Segment> segment = Segment::Create(sizeof(Layout));
  if (!segment) return std::nullopt;
  return Ring(*std::move(segment), 0);
}

std::optional<Ring> Ring::Attach(const SegmentName& name) {
  if (name.size != sizeof(Layout)) return std::nullopt;
  std::optional<Segment> segment = Segment::Attach(name, /*writable=*/true);
  if (!segment) return std::nullopt;
  return Ring(*std::move(segment), 1);
}

// Zeroed memory is an empty ring, so setting one up touches none of its pages.
Ring::Ring(Segment segment, int side) : segment_(std::move(segment)) {
  static_assert(std::atomic<Position>::is_always_lock_free);
  auto* const layout = reinterpret_cast<Layout*>(segment_.data());
  out_ = &layout->directions[side];
  in_ = &layout->directions[1 - side];
  mine_ = &layout->notices[side];
  theirs_ = &layout->notices[1 - side];
}

std::span<std::byte> Ring::Reserve() {
  // The peer's line is costly to read, so the old figure serves while it can.
  if ((sent_.slots - freed_.slots >= kSlots || FreeBulk() < kMaxSend) &&
      !HasRoom()) {
    blocked_ = true;
    return {};
  }
  reserved_ = true;
  const size_t offset = sent_.bulk % kBulkBytes;
  return {out_->bulk + offset, std::min(kMaxSend, kBulkBytes - offset)};
}

bool Ring::HasRoom() {
  freed_ = theirs_->received.load(std::memory_order_seq_cst);
  return sent_.slots - freed_.slots < kSlots && FreeBulk() >= kMaxSend;
}

bool Ring::Send(size_t size) {
  Slot& slot = out_->slots[sent_.slots % kSlots];
  if (size <= kSlotBytes) {
    std::memcpy(slot.bytes, out_->bulk + sent_.bulk % kBulkBytes, kSlotBytes);
  } else {
    sent_.bulk += BulkTaken(size);
  }
  reserved_ = false;
  slot.size.store(size, std::memory_order_relaxed);
  slot.stamp.store(Stamp(sent_.slots++), std::memory_order_seq_cst);
  return PeerWakesOn(kData);
}

Ring::Receipt Ring::Receive(
    absl::FunctionRef<void(std::span<const std::byte>)> deliver) {
  Receipt receipt;
  const Position start = received_;
  while (received_.slots - start.slots < kSlots &&
         received_.bulk - start.bulk < kBulkBytes && readable()) {
    const Slot& slot = in_->slots[received_.slots % kSlots];
    const size_t size = slot.size.load(std::memory_order_relaxed);
    const size_t offset = received_.bulk % kBulkBytes;
    if (size == 0 || size > kBulkBytes - offset) {
      receipt.corrupt = true;
      break;
    }
    if (size <= kSlotBytes) {
      deliver({slot.bytes, size});
    } else {
      deliver({in_->bulk + offset, size});
      received_.bulk += BulkTaken(size);
    }
    ++received_.slots;
    receipt.bytes += size;
    mine_->received.store(received_, std::memory_order_seq_cst);
  }
  receipt.wake_peer = receipt.bytes > 0 && PeerWakesOn(kRoom);
  return receipt;
}

// No wake-up is lost. One side stores its wish and then looks for work; the
// other stores the work and then looks for a wish. All four are sequentially
// consistent, so at least one of them sees the other's store.
bool Ring::PeerWakesOn(WakeOn event) {
  return (theirs_->wake_on.load(std::memory_order_seq_cst) & event) != 0 &&
         theirs_->wake_on.exchange(kNothing) != kNothing;
}

bool Ring::Sleep() {
  mine_->wake_on.store(blocked_ ? kData | kRoom : kData,
                       std::memory_order_seq_cst);
  if (!readable() && !(blocked_ && HasRoom())) return true;
  Wake();
  return false;
}

void Ring::Wake() { mine_->wake_on.store(kNothing, std::memory_order_relaxed); }

void Ring::Trim() {
  if (std::exchange(slots_at_last_trim_, sent_.slots) != sent_.slots) {
    trimmed_ = false;
    return;
  }
  if (trimmed_ || reserved_ ||
      theirs_->received.load(std::memory_order_acquire) != sent_) {
    return;
  }
  trimmed_ = true;
  madvise(out_, sizeof(Direction), MADV_REMOVE);
}

}  // namespace weft::tcp
