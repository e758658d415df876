// A channel's messages and writes, from their staging until they are done.
//
// They go to the provider in order, as it has room, and are retired in order.

#ifndef WEFT_LIBFABRIC_OUTBOX_H_
#define WEFT_LIBFABRIC_OUTBOX_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "weft/libfabric/endpoint.h"
#include "weft/libfabric/wire.h"

namespace weft::libfabric {

class Outbox {
 public:
  // A message for each credit, and as many writes.
  static constexpr size_t kCapacity = 2 * Ticket::kMaxDepth;

  enum class Kind : uint8_t { kMessage, kOverflow, kWord };
  struct Item {
    Work work;
    Kind kind;
    uint32_t at;  // In the stage.
    uint32_t size;
    uint32_t value;  // For the channel.
    Target target;   // Unless it is a message.
  };

  // Writes are done at the level `landed`.
  Outbox(Endpoint& endpoint, const Endpoint::Memory& stage, size_t size,
         uint64_t landed);

  size_t size() const { return end_ - front_; }
  // Whether the provider has refused one, and gives no event when it has room.
  bool refused() const { return posted_ != end_; }
  // The sum of the values of those messages.
  uint64_t refused_bytes() const {
    uint64_t bytes = 0;
    for (uint32_t i = posted_; i != end_; ++i) {
      const Item& item = items_[i % kCapacity];
      if (item.kind == Kind::kMessage) bytes += item.value;
    }
    return bytes;
  }

  // Room for an item of `size` bytes, or null, which leaves `spare` places for
  // items of no more than kSmall bytes.
  static constexpr size_t kSmall = 64;
  std::byte* Stage(size_t size, size_t spare);
  // Posts the next `size` bytes of that room.
  void Add(Kind kind, size_t size, size_t value, Target target = {});
  // As both, for a few bytes. It leaves the room as it is.
  void AddSmall(Kind kind, const void* bytes, size_t size, uint32_t value,
                Target target = {});
  void Post();

  // The oldest, if it is done. It lasts until the next is added.
  const Item* Retire() {
    const Item& item = items_[front_ % kCapacity];
    if (front_ == posted_ || !item.work.done) return nullptr;
    ++front_;
    if (item.at >= kFirst && --staged_ > 0) oldest_ = item.at + item.size;
    return &item;
  }

 private:
  // The stage starts with a small place for each item. The rest is a ring.
  static constexpr uint32_t kFirst = kCapacity * kSmall;

  Endpoint& endpoint_;
  Endpoint::Memory stage_;
  const uint32_t limit_;
  const uint64_t landed_;
  std::array<Item, kCapacity> items_;
  uint32_t front_ = 0;
  uint32_t posted_ = 0;
  uint32_t end_ = 0;
  uint32_t staged_ = 0;       // How many items are in the ring.
  uint32_t oldest_ = kFirst;  // None of them lies between `next_` and this.
  uint32_t next_ = kFirst;
};

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_OUTBOX_H_
