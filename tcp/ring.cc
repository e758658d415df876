#include "weft/tcp/ring.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "absl/functional/function_ref.h"
#include "weft/tcp/segment.h"
#include "weft/transport/internal/base/codec.h"
#include "weft/transport/internal/host/pages.h"

namespace weft::tcp {
namespace {

// A small ring whose reader has caught up starts again after this much.
constexpr size_t kShortLap = size_t{64} << 10;
constexpr uint32_t kLaps = 256;

}  // namespace

std::optional<Ring> Ring::Create() {
  std::optional<Segment> segment = Segment::Create(2 * sizeof(Direction));
  if (!segment) return std::nullopt;
  return Ring(*std::move(segment), 0);
}

std::optional<Ring> Ring::Attach(const SegmentName& name) {
  if (name.size != 2 * sizeof(Direction)) return std::nullopt;
  std::optional<Segment> segment = Segment::Attach(name, /*writable=*/true);
  if (!segment) return std::nullopt;
  return Ring(*std::move(segment), 1);
}

// Zeroed memory is an empty ring, so setting one up touches none of its pages.
Ring::Ring(Segment segment, int side) : segment_(std::move(segment)) {
  static_assert(std::atomic<Position>::is_always_lock_free);
  auto* const directions = reinterpret_cast<Direction*>(segment_.data());
  madvise(directions, 2 * sizeof(Direction), MADV_NOHUGEPAGE);
  out_ = &directions[side];
  in_ = &directions[1 - side];
}

std::span<std::byte> Ring::Reserve() {
  // The reader's line is costly to read, so the old figure serves while it can.
  if ((room() < kMinReserve ||
       (room() < kMaxSend && sent_.offset >= look_at_)) &&
      !HasRoom()) {
    blocked_ = true;
    return {};
  }
  reserved_ = true;
  blocked_ = false;  // Or a look for room could move what is reserved.
  return {out_->circle + sent_.offset, std::min(kMaxSend, room())};
}

// The end of one lap is the start of the next.
Ring::Position Ring::ReadersPosition() const {
  const Position reader = out_->received.load(std::memory_order_seq_cst);
  const bool caught_up = reader.lap != sent_.lap && reader.offset == lap_end_;
  return caught_up ? Position{0, sent_.lap} : reader;
}

bool Ring::HasRoom() {
  Position reader = ReadersPosition();
  const bool small = span() + kHeaderSize == kLeast;
  // A reader that has not begun this lap could not tell it from the next.
  if (reader.lap == sent_.lap && reader.offset > 0 &&
      (sent_.offset + kMinReserve > span() ||
       (small && reader == sent_ && sent_.offset >= kShortLap))) {
    StartLap();
    reader = ReadersPosition();
  }
  if (reader.lap != sent_.lap) {
    limit_ = std::clamp<size_t>(reader.offset, sent_.offset, kCapacity);
  } else {
    if (touched_ > span() && sent_.offset <= span()) ReleasePages(span());
    limit_ = std::max<size_t>(
        sent_.offset,
        small ? std::min(span(), sent_.offset + kShortLap) : span());
  }
  look_at_ = sent_.offset + kMaxSend / 4;
  return room() >= kMinReserve;
}

void Ring::StartLap() {
  lap_end_ = sent_.offset;
  sent_ = {0, (sent_.lap + 1) % kLaps};
  limit_ = 0;
}

bool Ring::Send(size_t size) {
  if (size <= kShort) {
    // A reader that overlaps this sees the head change, and reads the circle.
    head_.copied = 0;
    out_->head.store(std::bit_cast<uint64_t>(head_), std::memory_order_relaxed);
    const std::byte* from = out_->circle + sent_.offset;
    for (std::atomic<uint64_t>& word : out_->copy) {
      word.store(internal::LoadLittle<uint64_t>(from),
                 std::memory_order_release);
      from += sizeof(word);
    }
  } else {
    streamed_ += size;
  }
  sent_.offset += size;
  touched_ = std::max<size_t>(touched_, sent_.offset);
  reserved_ = false;
  sent_lately_ = true;
  head_ = {sent_.offset, sent_.lap, lap_end_, size <= kShort ? size : 0};
  out_->head.store(std::bit_cast<uint64_t>(head_), std::memory_order_seq_cst);
  return PeerWakesOn(kData);
}

Ring::Receipt Ring::Receive(
    absl::FunctionRef<void(std::span<const std::byte>)> deliver) {
  Receipt receipt;
  uint64_t word = 0;
  Head head = {received_.offset, received_.lap, 0, 0};
  while (receipt.bytes < kMost) {
    if (head.position() == received_) {
      word = in_->head.load(std::memory_order_seq_cst);
      head = std::bit_cast<Head>(word);
      if (head.position() == received_) break;
    }
    if (head.lap != received_.lap && received_.offset == head.lap_end) {
      received_ = {0, (received_.lap + 1) % kLaps};
    }
    const size_t end = head.lap == received_.lap ? head.offset : head.lap_end;
    if (end <= received_.offset || end > kCapacity) {
      receipt.corrupt = true;
      break;
    }
    const size_t size = std::min(end - received_.offset, kMaxSend);
    if (size != head.copied || head.lap != received_.lap ||
        !DeliverCopy(word, deliver)) {
      deliver({in_->circle + received_.offset, size});
    }
    received_.offset += size;
    receipt.bytes += size;
    in_->received.store(received_, std::memory_order_seq_cst);
  }
  receipt.wake_peer = receipt.bytes > 0 && PeerWakesOn(kRoom);
  return receipt;
}

bool Ring::DeliverCopy(
    uint64_t head,
    absl::FunctionRef<void(std::span<const std::byte>)> deliver) {
  std::array<uint64_t, kShort / sizeof(uint64_t)> words;
  for (size_t i = 0; i < words.size(); ++i) {
    words[i] = in_->copy[i].load(std::memory_order_acquire);
  }
  const size_t size = std::bit_cast<Head>(head).copied;
  if (size > kShort || in_->head.load(std::memory_order_relaxed) != head) {
    return false;
  }
  deliver(std::as_bytes(std::span(words)).first(size));
  return true;
}

// No wake-up is lost. One side stores its wish and then looks for work; the
// other stores the work and then looks for a wish. All four are sequentially
// consistent, so at least one of them sees the other's store.
bool Ring::PeerWakesOn(WakeOn event) {
  return (in_->wake_on.load(std::memory_order_seq_cst) & event) != 0 &&
         in_->wake_on.exchange(kNothing) != kNothing;
}

bool Ring::Sleep() {
  out_->wake_on.store(blocked_ ? kData | kRoom : kData,
                      std::memory_order_seq_cst);
  if (!readable() && !(blocked_ && HasRoom())) return true;
  Wake();
  return false;
}

void Ring::Wake() { out_->wake_on.store(kNothing, std::memory_order_relaxed); }

void Ring::Allow(size_t size) {
  allowed_ = size;
  if (touched_ <= span() || reserved_ || ReadersPosition() != sent_) return;
  if (sent_.offset > 0) StartLap();
  ReleasePages(span());
}

void Ring::Trim() {
  if (std::exchange(sent_lately_, false) || touched_ == 0 || reserved_ ||
      ReadersPosition() != sent_) {
    return;
  }
  if (sent_.offset > 0) StartLap();
  ReleasePages(0);
  streamed_ = 0;
}

void Ring::ReleasePages(size_t size) {
  const size_t page = internal::PageSize();
  const size_t kept = (kHeaderSize + size + page - 1) / page * page;
  madvise(reinterpret_cast<std::byte*>(out_) + kept, kMost - kept, MADV_REMOVE);
  touched_ = size;
}

}  // namespace weft::tcp
