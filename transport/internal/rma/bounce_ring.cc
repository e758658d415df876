#include "weft/transport/internal/rma/bounce_ring.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {
namespace {

constexpr size_t kSmall = size_t{4} << 10;
constexpr size_t kLarge = kChunk;
// A transfer takes at most this share, so that copying overlaps the fabric.
constexpr size_t kShares = 4;

}  // namespace

absl::StatusOr<std::span<std::byte>> BounceRing::Take(Register register_memory,
                                                      size_t size) {
  if (may_grow_ && size > kSmall / kShares) {
    if (taken_ != released_) return std::span<std::byte>();
    may_grow_ = false;
    // Past the locked-memory limit, the small ring is only slower.
    Resize(register_memory, kLarge).IgnoreError();
  }
  if (region_ == nullptr) {
    if (absl::Status status = Resize(register_memory, kSmall); !status.ok()) {
      return status;
    }
  }
  const size_t capacity = pages_.bytes().size();
  const size_t start = taken_ % capacity;
  size = std::min({size, capacity / kShares, capacity - start});
  const size_t padded = (size + 7) / 8 * 8;
  if (taken_ + padded - released_ > capacity) return std::span<std::byte>();
  taken_ += padded;
  return pages_.bytes().subspan(start, size);
}

absl::Status BounceRing::Resize(Register register_memory, size_t capacity) {
  absl::StatusOr<PrivatePages> pages = PrivatePages::Map(capacity);
  if (!pages.ok()) return pages.status();
  auto region = register_memory(pages->bytes());
  if (!region.ok()) return region.status();
  if (*region == nullptr) {
    return absl::ResourceExhaustedError("the fabric has no key for a buffer");
  }
  region_ = *std::move(region);
  pages_ = *std::move(pages);
  return absl::OkStatus();
}

void BounceRing::Reset() {
  region_.reset();
  pages_ = PrivatePages();
  released_ = taken_;
  may_grow_ = true;
}

}  // namespace weft::internal
