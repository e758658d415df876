#include "weft/tcp/arenas.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "weft/tcp/segment.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/transport/internal/host/pages.h"

namespace weft::tcp {
namespace {

using internal::kHugePage;
using internal::PageSize;

// Each arena is twice the size for each other that lives, so there are few even
// if a long-lived block is left in every one.
constexpr size_t kFirstArena = size_t{64} << 20;
constexpr size_t kMostDoublings = 16;

size_t RoundUp(size_t size, size_t unit) {
  return (size + unit - 1) / unit * unit;
}

// Of the huge page's worth from `start`.
bool HoldsNoPage(std::byte* start) {
  std::array<unsigned char, kHugePage / 4096> resident = {};
  return mincore(start, kHugePage, resident.data()) == 0 &&
         resident == decltype(resident){};
}

}  // namespace

Arenas::Block::~Block() {
  madvise(bytes_.data(), bytes_.size(), MADV_REMOVE);
  // From Linux 6.14, this frees the page tables of a hole.
  size_t begin = offset() / kHugePage * kHugePage;
  size_t end = RoundUp(offset() + bytes_.size(), kHugePage);
  if (end > arena().size || !HoldsNoPage(arena_->data() + end - kHugePage)) {
    end -= kHugePage;
  }
  if (begin < end && !HoldsNoPage(arena_->data() + begin)) begin += kHugePage;
  if (begin < end) madvise(arena_->data() + begin, end - begin, MADV_DONTNEED);
}

std::unique_ptr<Arenas::Block> Arenas::Allocate(size_t size) {
  size = RoundUp(size, PageSize());
  if (size <= kHugePage) return Carve(size, PageSize());
  // An arena is sparse, so the kernel would not refuse a size that cannot be.
  if (!internal::PrivatePages::Map(size).ok()) return nullptr;
  std::unique_ptr<Block> block = Carve(size, kHugePage);
  if (block == nullptr) return nullptr;
  internal::PreferHugePages(std::span(block->data(), size).subspan(PageSize()));
  return block;
}

// The block's second page has the alignment.
std::unique_ptr<Arenas::Block> Arenas::Carve(size_t size, size_t alignment) {
  const auto start_after = [&](size_t used) {
    return RoundUp(used + PageSize(), alignment) - PageSize();
  };
  const internal::MutexLock lock(mutex_);
  std::shared_ptr<const Segment> arena =
      own_.empty() ? nullptr : own_.back().lock();
  if (arena == nullptr || start_after(used_) + size > arena->name().size) {
    std::erase_if(own_, [](const auto& other) { return other.expired(); });
    used_ = SIZE_MAX / 2;  // Whichever is now the last is full.
    const size_t needed = start_after(PageSize()) + size;
    const size_t wish = kFirstArena << std::min(own_.size(), kMostDoublings);
    std::optional<Segment> segment =
        Segment::Create(std::max(needed, wish), /*sparse=*/true);
    if (!segment) segment = Segment::Create(needed, /*sparse=*/true);
    if (!segment) return nullptr;
    arena = std::make_shared<const Segment>(*std::move(segment));
    own_.push_back(arena);
    used_ = PageSize();  // For the nonce.
  }
  const size_t start = start_after(used_);
  used_ = start + size;
  const std::span<std::byte> bytes(arena->data() + start, size);
  return std::make_unique<Block>(std::move(arena), bytes);
}

std::shared_ptr<const Segment> Arenas::Attach(const SegmentName& name,
                                              bool writable) {
  const internal::MutexLock lock(mutex_);
  if (const auto known = attached_.find({name.nonce, writable});
      known != attached_.end()) {
    if (auto arena = known->second.lock()) {
      return arena->name() == name ? arena : nullptr;
    }
  }
  std::erase_if(attached_,
                [](const auto& entry) { return entry.second.expired(); });
  std::optional<Segment> segment = Segment::Attach(name, writable);
  if (!segment) return nullptr;
  auto arena = std::make_shared<const Segment>(*std::move(segment));
  attached_[{name.nonce, writable}] = arena;
  return arena;
}

}  // namespace weft::tcp
