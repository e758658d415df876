#include "weft/transport/internal/rma/retired_keys.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/transport/internal/base/number_set.h"

namespace weft::internal {

void RetiredKeys::Add(uint64_t serial, std::span<const uint64_t> hardware_keys,
                      std::span<const std::byte> memory) {
  const MutexLock lock(mutex_);
  const uint64_t earlier = mark();
  all_.Add(serial, serial);
  latest_[earlier % latest_.size()] = serial;
  mark_.store(earlier + 1, std::memory_order_release);
  if (heard_.empty() || hardware_keys.empty()) return;
  if (unheard_.size() >= purge_at_) Purge();
  const auto begin = reinterpret_cast<uintptr_t>(memory.data());
  for (const uint64_t key : hardware_keys) {
    Unheard& entry = unheard_[key];
    entry = {earlier + 1, std::min(entry.begin, begin),
             std::max(entry.end, begin + memory.size())};
  }
}

bool RetiredKeys::Reach(std::span<const uint64_t> hardware_keys,
                        std::span<const std::byte> memory) {
  const auto begin = reinterpret_cast<uintptr_t>(memory.data());
  const MutexLock lock(mutex_);
  for (const uint64_t key : hardware_keys) {
    const auto entry = unheard_.find(key);
    if (entry == unheard_.end() || entry->second.end <= begin ||
        entry->second.begin >= begin + memory.size()) {
      continue;
    }
    if (entry->second.mark > LeastHeard()) return true;
  }
  return false;
}

NumberSet RetiredKeys::Since(uint64_t& mark) {
  const MutexLock lock(mutex_);
  const uint64_t from = std::exchange(mark, this->mark());
  if (mark - from > latest_.size()) return all_;
  NumberSet serials;
  for (uint64_t i = from; i < mark; ++i) {
    const uint64_t serial = latest_[i % latest_.size()];
    serials.Add(serial, serial);
  }
  return serials;
}

NumberSet RetiredKeys::Join(const void* peer, uint64_t& mark) {
  const MutexLock lock(mutex_);
  heard_[peer] = mark = this->mark();
  return all_;
}

void RetiredKeys::OnHeard(const void* peer, uint64_t mark) {
  const MutexLock lock(mutex_);
  if (const auto entry = heard_.find(peer); entry != heard_.end()) {
    entry->second = mark;
  }
}

void RetiredKeys::Leave(const void* peer) {
  const MutexLock lock(mutex_);
  if (heard_.erase(peer) > 0 && heard_.empty()) Purge();
}

void RetiredKeys::Purge() {
  absl::erase_if(unheard_, [least = LeastHeard()](const auto& entry) {
    return entry.second.mark <= least;
  });
  unheard_.rehash(0);  // Shrinks it.
  purge_at_ = 2 * unheard_.size() + heard_.size() + 64;
}

uint64_t RetiredKeys::LeastHeard() const {
  uint64_t least = UINT64_MAX;
  for (const auto& [peer, mark] : heard_) least = std::min(least, mark);
  return least;
}

}  // namespace weft::internal
