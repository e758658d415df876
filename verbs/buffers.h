// Registered memory for the bytes that links send and receive.

#ifndef WEFT_VERBS_BUFFERS_H_
#define WEFT_VERBS_BUFFERS_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/verbs/handles.h"

namespace weft::verbs {

struct Buffer {
  ibv_sge Piece(size_t length) const {
    return {reinterpret_cast<uintptr_t>(data), static_cast<uint32_t>(length),
            lkey};
  }

  std::byte* data = nullptr;
  uint32_t size = 0;
  uint32_t lkey = 0;
};

// Pages of its own, which no child inherits.
class Slab {
 public:
  static absl::StatusOr<Slab> Create(ibv_pd* pd, size_t size,
                                     unsigned remote_access = 0);

  size_t size() const { return mr_->length; }
  uint32_t rkey() const { return mr_->rkey; }

  // The `index`th of the buffers of `size` bytes that it divides into.
  Buffer At(size_t index, uint32_t size) const {
    return {pages_.get() + index * size, size, mr_->lkey};
  }

 private:
  struct Unmap {
    void operator()(std::byte* data) const;
    size_t size;
  };
  using Pages = std::unique_ptr<std::byte, Unmap>;

  Slab(Pages pages, MrHandle mr);

  Pages pages_;
  MrHandle mr_;
};

// How many large buffers the pools of an engine's devices may register. Each is
// sure of some, so that the first to be busy cannot starve the rest.
struct PoolBudget {
  PoolBudget() = default;
  PoolBudget(size_t total, size_t pools)
      : each(total / (2 * pools - 1)), spare(total - pools * each) {}

  size_t each = 0;
  size_t spare = 0;  // What no pool has claimed.
};

// Large buffers that an engine lends to its busy links. It registers them as
// they are needed.
class BufferPool {
 public:
  BufferPool(ibv_pd* pd, PoolBudget& budget)
      : pd_(pd), budget_(budget), claimed_(budget.each) {}

  // A buffer for a link that holds `held`, or an empty one. No link gets more
  // than it leaves for the others, so one that is stalled cannot take them all.
  Buffer Take(size_t held) {
    if (held + lent_ >= capacity() || (free_.empty() && !Grow())) return {};
    const Buffer buffer = free_.back();
    free_.pop_back();
    ++lent_;
    used_ = true;
    return buffer;
  }
  void Give(const Buffer& buffer) {
    free_.push_back(buffer);
    --lent_;
  }

  // Gives the memory back if none was in use since the last call.
  void Trim();

 private:
  size_t capacity() const { return claimed_ + budget_.spare; }
  bool Grow();

  ibv_pd* pd_;
  PoolBudget& budget_;
  size_t claimed_;
  size_t lent_ = 0;
  bool used_ = false;
  // Takes to fail before trying again to register, which is slow.
  int back_off_ = 0;
  std::vector<Slab> slabs_;
  std::vector<Buffer> free_;
};

// Apart, because a posted receive is held for as long as the peer likes, and a
// send only until the peer's device answers.
struct BufferPools {
  BufferPool sends;
  BufferPool receives;
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_BUFFERS_H_
