#include "weft/transport/memory_pool.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/transport/internal/base/range_allocator.h"
#include "weft/transport/memory.h"
#include "weft/transport/slice.h"
#include "weft/transport/transport.h"

namespace weft {
namespace {

uintptr_t AddressOf(LocalSlice slice) {
  return reinterpret_cast<uintptr_t>(slice.const_bytes().data());
}

// A size too large to round up stays too large to allocate.
size_t Footprint(size_t size) {
  const size_t rounded = size + (-size & (MemoryPool::kGranule - 1));
  return rounded < size ? size : rounded;
}

}  // namespace

struct internal::PoolState {
  explicit PoolState(MemoryHandle handle)
      : memory(std::move(handle)),
        start(AddressOf(memory.slice())),
        ranges(start, memory.size()) {}

  const MemoryHandle memory;
  const uintptr_t start;
  Mutex mutex;
  RangeAllocator ranges ABSL_GUARDED_BY(mutex);
};

PoolBuffer& PoolBuffer::operator=(PoolBuffer&& other) noexcept {
  const PoolBuffer dropped(
      std::exchange(pool_, std::exchange(other.pool_, nullptr)),
      std::exchange(whole_, std::exchange(other.whole_, {})));
  return *this;
}

PoolBuffer::~PoolBuffer() {
  // A forked child has no handle, and may have a lock that is held for good.
  if (size() == 0 || !pool_->memory) return;
  const internal::MutexLock lock(pool_->mutex);
  pool_->ranges.Free(AddressOf(whole_), Footprint(size()));
}

size_t PoolBuffer::offset() const {
  return size() == 0 ? 0 : AddressOf(whole_) - pool_->start;
}

absl::StatusOr<MemoryPool> MemoryPool::Create(Transport& transport, size_t size,
                                              Access access) {
  absl::StatusOr<MemoryHandle> memory =
      transport.Allocate(Footprint(size), access);
  if (!memory.ok()) return memory.status();
  MemoryPool pool;
  pool.state_ = std::make_shared<internal::PoolState>(*std::move(memory));
  return pool;
}

absl::StatusOr<PoolBuffer> MemoryPool::Allocate(size_t size, size_t alignment) {
  if (state_ == nullptr || !state_->memory) return internal::EmptyError();
  if (!std::has_single_bit(alignment)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "MemoryPool::Allocate: the alignment, %d, is not a power of two",
        alignment));
  }
  if (size == 0) return PoolBuffer(state_, state_->memory.slice(0, 0));

  const internal::MutexLock lock(state_->mutex);
  internal::RangeAllocator& ranges = state_->ranges;
  const std::optional<uintptr_t> start =
      ranges.Allocate(Footprint(size), alignment);
  if (!start) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "MemoryPool::Allocate: no room for %d bytes aligned to %d: %d of %d "
        "bytes are free, at most %d in one piece",
        size, alignment, ranges.available(), state_->memory.size(),
        ranges.largest()));
  }
  return PoolBuffer(state_, state_->memory.slice(*start - state_->start, size));
}

size_t MemoryPool::size() const {
  return state_ == nullptr ? 0 : state_->memory.size();
}

size_t MemoryPool::available() const {
  if (state_ == nullptr || !state_->memory) return 0;
  const internal::MutexLock lock(state_->mutex);
  return state_->ranges.available();
}

std::string MemoryPool::PackKey() const {
  return state_ == nullptr ? std::string() : state_->memory.PackKey();
}

}  // namespace weft
