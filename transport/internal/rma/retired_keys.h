// The handles of a transport whose keys have been packed and are now stale, and
// which peers have heard so.
//
// A peer that has heard refuses such a key itself. Until all have, its hardware
// keys must not lead to a later region, since the NIC checks nothing else.

#ifndef WEFT_TRANSPORT_INTERNAL_RMA_RETIRED_KEYS_H_
#define WEFT_TRANSPORT_INTERNAL_RMA_RETIRED_KEYS_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/transport/internal/base/number_set.h"

namespace weft::internal {

// Thread-safe. A mark is a count of the handles that have been retired.
class RetiredKeys {
 public:
  // Call it before the hardware keys are released.
  void Add(uint64_t serial, std::span<const uint64_t> hardware_keys,
           std::span<const std::byte> memory);
  // Whether a peer that has not heard could reach `memory` through one of them.
  bool Reach(std::span<const uint64_t> hardware_keys,
             std::span<const std::byte> memory);

  uint64_t mark() const { return mark_.load(std::memory_order_acquire); }
  // The serials since `mark`, and maybe earlier ones. Brings `mark` up to date.
  NumberSet Since(uint64_t& mark);

  // A peer with native access, from Join to Leave. Join gives all the serials
  // so far, which it is to hear before it can use any key.
  NumberSet Join(const void* peer, uint64_t& mark);
  void OnHeard(const void* peer, uint64_t mark);
  void Leave(const void* peer);

 private:
  struct Unheard {
    uint64_t mark = 0;
    // Around all the memory that the key has led to.
    uintptr_t begin = UINTPTR_MAX;
    uintptr_t end = 0;
  };

  // Forgets the keys whose end every peer has heard of.
  void Purge() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint64_t LeastHeard() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  std::atomic<uint64_t> mark_ = 0;
  NumberSet all_ ABSL_GUARDED_BY(mutex_);
  std::array<uint64_t, 1024> latest_ ABSL_GUARDED_BY(mutex_) = {};
  absl::flat_hash_map<const void*, uint64_t> heard_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint64_t, Unheard> unheard_ ABSL_GUARDED_BY(mutex_);
  size_t purge_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_RMA_RETIRED_KEYS_H_
