#include "weft/verbs/parking.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "weft/transport/internal/base/codec.h"
#include "weft/transport/internal/host/shared_copy.h"
#include "weft/transport/link.h"
#include "weft/verbs/buffers.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {
namespace {

using internal::kWordSize;
using internal::WordAt;

// The layout of the parked memory.
constexpr size_t kSizeAt = 0;
constexpr size_t kClosedAt = 64;
constexpr size_t kBytesAt = 128;

constexpr size_t kPage = size_t{4} << 10;
// Little, so that what the peer has missed soon fits in its receives.
constexpr size_t kMaxAppend = size_t{8} << 10;
constexpr size_t kMaxRead = size_t{64} << 10;

// With a page more than `size`, or than the largest half of that to be had.
std::optional<Slab> SomeSlab(const Nic& nic, size_t size, unsigned access) {
  for (; size >= kPage / 2; size /= 2) {
    absl::StatusOr<Slab> slab =
        Slab::Create(nic.pd(), size / kPage * kPage + kPage, access);
    if (slab.ok()) return *std::move(slab);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Parking> Parking::Create(const Nic& nic) {
  std::optional<Slab> slab =
      SomeSlab(nic, backend::Link::kHolds,
               IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
  if (!slab) return std::nullopt;
  return Parking(*std::move(slab));
}

size_t Parking::capacity() const { return slab_.size() - kBytesAt; }

std::span<std::byte> Parking::Reserve() const {
  const size_t room = std::min(capacity() - filled_, kMaxAppend);
  if (room < backend::Link::kMinReserve || fetched_ ||
      WordAt(data() + kClosedAt).load() != 0) {
    return {};
  }
  return {data() + kBytesAt + filled_, room};
}

void Parking::Publish(size_t size) {
  if (fetched_) return;
  WordAt(data() + kSizeAt).store(published_ = size);
  if (WordAt(data() + kClosedAt).load() == 0) gone_ = size;
}

std::span<const std::byte> Parking::held() const {
  return {data() + kBytesAt + gone_, filled_ - gone_};
}

bool Parking::OnFetched(size_t size) {
  if (std::exchange(fetched_, true) || size > published_) return false;
  gone_ = size;
  published_ = filled_;
  return true;
}

// On iWARP, the answer to a read arrives as a remote write.
Fetch::Fetch(const Nic& nic, uint64_t address, uint32_t rkey)
    : address_(address),
      rkey_(rkey),
      slab_(SomeSlab(nic, kMaxRead,
                     nic.limits().iwarp ? IBV_ACCESS_REMOTE_WRITE : 0)) {}

void Fetch::Next(ibv_send_wr& request, ibv_sge& piece) {
  const Buffer buffer = slab_->At(0, 0);
  request.opcode = steps_ == 1 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
  request.wr.rdma = {address_ + (steps_ == 1   ? kClosedAt
                                 : steps_ == 2 ? kSizeAt
                                               : kBytesAt + fetched_),
                     rkey_};
  if (steps_ == 1) internal::StoreLittle(buffer.data, uint64_t{1});
  piece = buffer.Piece(steps_ <= 2 ? kWordSize
                                   : std::min(size_ - fetched_, slab_->size()));
}

std::span<const std::byte> Fetch::OnDone() {
  const std::byte* const data = slab_->At(0, 0).data;
  if (steps_ <= 2) {
    if (steps_++ == 2) size_ = internal::LoadLittle<uint64_t>(data);
    return {};
  }
  const size_t size = std::min(size_ - fetched_, slab_->size());
  fetched_ += size;
  return {data, size};
}

}  // namespace weft::verbs
