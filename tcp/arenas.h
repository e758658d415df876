// Memory from Allocate that peers on this host can map.
//
// A host has few segments to give, so many allocations share one. No part of it
// is handed out twice: a peer that was stopped in mid-copy would write into the
// next owner's data. A freed part gives its pages back, and stays a hole.

#ifndef WEFT_TCP_ARENAS_H_
#define WEFT_TCP_ARENAS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "weft/tcp/segment.h"
#include "weft/transport/internal/base/mutex.h"

namespace weft::tcp {

// Thread-safe.
class Arenas {
 public:
  // It may outlive the Arenas.
  class Block {
   public:
    Block(std::shared_ptr<const Segment> arena, std::span<std::byte> bytes)
        : arena_(std::move(arena)), bytes_(bytes) {}
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block();

    const SegmentName& arena() const { return arena_->name(); }
    uint64_t offset() const { return bytes_.data() - arena_->data(); }
    std::byte* data() const { return bytes_.data(); }

   private:
    const std::shared_ptr<const Segment> arena_;
    const std::span<std::byte> bytes_;
  };

  // Zeroed and page-aligned. Huge pages start after its first page. Null if the
  // system's limits do not allow it.
  std::unique_ptr<Block> Allocate(size_t size);

  // A peer's arena, mapped once however many keys name it. May be null.
  std::shared_ptr<const Segment> Attach(const SegmentName& name, bool writable);

 private:
  std::unique_ptr<Block> Carve(size_t size, size_t alignment);

  internal::Mutex mutex_;
  // Each goes with its last block. New blocks come from the latest, past
  // `used_`.
  std::vector<std::weak_ptr<const Segment>> own_ ABSL_GUARDED_BY(mutex_);
  size_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  // By nonce, and whether writable.
  std::map<std::pair<uint64_t, bool>, std::weak_ptr<const Segment>> attached_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::tcp

#endif  // WEFT_TCP_ARENAS_H_
