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
  Line& out = out_->lines[out_line_];
  const std::byte* const bytes = out_->circle + sent_.offset;
  const uint32_t end = sent_.offset + static_cast<uint32_t>(size);
  auto head = std::bit_cast<uint64_t>(Head{end, sent_.lap, lap_end_, 0});
  const uint64_t before = std::exchange(heads_[out_line_], head);
  out_line_ = (out_line_ + 1) % kLines;
  if (size <= kShort) {
    head |= std::bit_cast<uint64_t>(Head{0, 0, 0, size});
    // All is ready first, so that the stores win the line only once.
    std::array<uint64_t, kShort / sizeof(uint64_t)> words;
#pragma GCC unroll 8
    for (size_t i = 0; i < words.size(); ++i) {
      words[i] = internal::LoadLittle<uint64_t>(bytes + i * sizeof(uint64_t));
    }
    // A reader that overlaps this sees the head change, and reads the circle.
    out.head.store(before, std::memory_order_release);
#pragma GCC unroll 8
    for (size_t i = 0; i < words.size(); ++i) {
      out.copy[i].store(words[i], std::memory_order_release);
    }
  } else {
    streamed_ += size;
  }
  out.head.store(head, std::memory_order_seq_cst);
  sent_.offset = end;
  touched_ = std::max<size_t>(touched_, end);
  reserved_ = false;
  sent_lately_ = true;
  return PeerWakesOn(kData);
}

inline bool Ring::DeliverCopy(const Line& line, uint64_t word,
                              Deliver deliver) {
  const Head head = std::bit_cast<Head>(word);
  if (head.lap != received_.lap || head.copied > kShort ||
      received_.offset + head.copied != head.offset) {
    return false;
  }
  std::array<uint64_t, kShort / sizeof(uint64_t)> words;
#pragma GCC unroll 8
  for (size_t i = 0; i < words.size(); ++i) {
    words[i] = line.copy[i].load(std::memory_order_acquire);
  }
  if (line.head.load(std::memory_order_relaxed) != word) return false;
  deliver(std::as_bytes(std::span(words)).first(head.copied));
  Consume(head.copied);
  return true;
}

Ring::Receipt Ring::Receive(Deliver deliver) {
  Receipt receipt;
  while (receipt.bytes < kMost && !receipt.corrupt) {
    const Line& line = in_->lines[in_line_];
    const uint64_t word = line.head.load(std::memory_order_seq_cst);
    if (!IsNews(word)) break;
    in_line_ = (in_line_ + 1) % kLines;
    if (DeliverCopy(line, word, deliver)) {
      receipt.bytes += std::bit_cast<Head>(word).copied;
    } else {
      DeliverCircle(std::bit_cast<Head>(word), deliver, receipt);
    }
  }
  receipt.wake_peer = receipt.bytes > 0 && PeerWakesOn(kRoom);
  return receipt;
}

void Ring::DeliverCircle(Head head, Deliver deliver, Receipt& receipt) {
  while (received_ != head.position()) {
    if (head.lap != received_.lap && received_.offset == head.lap_end) {
      received_ = {0, head.position().lap};
    }
    const size_t end = head.lap == received_.lap ? head.offset : head.lap_end;
    if (end <= received_.offset || end > kCapacity) {
      receipt.corrupt = true;
      return;
    }
    const size_t size = std::min(end - received_.offset, kMaxSend);
    deliver({in_->circle + received_.offset, size});
    Consume(size);
    receipt.bytes += size;
  }
}

void Ring::Consume(size_t size) {
  const Position next = {received_.offset + static_cast<uint32_t>(size),
                         received_.lap};
  received_ = next;
  in_->received.store(next, std::memory_order_seq_cst);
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
