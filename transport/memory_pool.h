// Buffers from memory that was registered once, so that no request registers.
//
//   MemoryPool pool = *MemoryPool::Create(*transport, 1 << 30, Access::kRead);
//   PoolBuffer buffer = *pool.Allocate(4096);
//   endpoint.Get(buffer.slice(), key.slice(0, 4096)).Wait();

#ifndef WEFT_TRANSPORT_MEMORY_POOL_H_
#define WEFT_TRANSPORT_MEMORY_POOL_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "weft/transport/slice.h"
#include "weft/transport/transport.h"

namespace weft {
namespace internal {
struct PoolState;
}  // namespace internal

// Owns a part of a pool, and gives it back when destroyed, on any thread. It
// must outlive the operations that use its slices. It may outlive the pool,
// whose memory and key stay valid until the last buffer is gone.
class PoolBuffer {
 public:
  PoolBuffer() = default;
  PoolBuffer(PoolBuffer&& other) noexcept { *this = std::move(other); }
  PoolBuffer& operator=(PoolBuffer&& other) noexcept;
  ~PoolBuffer();
  explicit operator bool() const { return pool_ != nullptr; }

  size_t size() const { return whole_.size(); }
  std::span<std::byte> bytes() const { return whole_.bytes(); }
  // A peer that has the pool's key reaches this as key.slice(offset(), size()).
  size_t offset() const;

  LocalSlice slice() const& { return whole_; }
  LocalSlice slice(size_t offset, size_t length) const& {
    return whole_.subslice(offset, length);
  }
  void slice() const&& = delete;
  void slice(size_t, size_t) const&& = delete;

 private:
  friend class MemoryPool;
  PoolBuffer(std::shared_ptr<internal::PoolState> pool, LocalSlice whole)
      : pool_(std::move(pool)), whole_(whole) {}

  std::shared_ptr<internal::PoolState> pool_;
  LocalSlice whole_;
};

// Thread-safe. It may outlive its transport.
class MemoryPool {
 public:
  // Buffers start at, and take up, multiples of this: no two share a cache
  // line.
  static constexpr size_t kGranule = 64;

  // Takes `size` bytes, rounded up to kGranule, from Transport::Allocate, and
  // has its errors. The pool never grows.
  static absl::StatusOr<MemoryPool> Create(Transport& transport, size_t size,
                                           Access access);

  MemoryPool() = default;
  MemoryPool(MemoryPool&&) = default;
  MemoryPool& operator=(MemoryPool&&) = default;
  explicit operator bool() const { return state_ != nullptr; }

  // The buffer holds whatever its last user left. Never waits for room:
  // ResourceExhausted if no free range is long enough. InvalidArgument unless
  // `alignment` is a power of two.
  absl::StatusOr<PoolBuffer> Allocate(size_t size, size_t alignment = kGranule);

  size_t size() const;
  // The free bytes, which need not be in one piece.
  size_t available() const;

  // One key for the whole pool, free parts included. To let a peer reach one
  // buffer for a while, use Access::kLocal and Endpoint::GrantAccess.
  std::string PackKey() const;

 private:
  std::shared_ptr<internal::PoolState> state_;
};

}  // namespace weft

#endif  // WEFT_TRANSPORT_MEMORY_POOL_H_
