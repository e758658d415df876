#include "weft/libfabric/outbox.h"

#include <rdma/fi_rma.h>
#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace weft::libfabric {

Outbox::Outbox(Endpoint& endpoint, const Endpoint::Memory& stage, size_t size,
               uint64_t landed)
    : endpoint_(endpoint),
      stage_(stage),
      limit_(static_cast<uint32_t>(size)),
      landed_(landed) {}

std::byte* Outbox::Stage(size_t size, size_t spare) {
  if (this->size() + spare >= kCapacity) return nullptr;
  // Starting over keeps to memory that is in the cache.
  if (staged_ == 0) oldest_ = next_ = kFirst;
  next_ += -next_ % kSmall;
  if (next_ >= oldest_ && next_ + size > limit_) {
    if (kFirst + size + kSmall >= oldest_) return nullptr;
    next_ = kFirst;
  }
  const bool fits = next_ >= oldest_ || next_ + size + kSmall < oldest_;
  return fits ? stage_.data + next_ : nullptr;
}

void Outbox::Add(Kind kind, size_t size, size_t value, Target target) {
  Item& item = items_[end_++ % kCapacity];
  item.kind = kind;
  item.at = next_;
  item.size = static_cast<uint32_t>(size);
  item.value = static_cast<uint32_t>(value);
  item.target = target;
  if (staged_++ == 0) oldest_ = next_;
  next_ += item.size;
  Post();
}

void Outbox::AddSmall(Kind kind, const void* bytes, size_t size, uint32_t value,
                      Target target) {
  const auto at = static_cast<uint32_t>(end_ % kCapacity * kSmall);
  std::memcpy(stage_.data + at, bytes, size);
  items_[end_++ % kCapacity] = {{},    kind,  at, static_cast<uint32_t>(size),
                                value, target};
  Post();
}

void Outbox::Post() {
  for (; posted_ != end_ && endpoint_.failure().ok(); ++posted_) {
    Item& item = items_[posted_ % kCapacity];
    const iovec bytes = {stage_.data + item.at, item.size};
    const bool taken =
        item.kind == Kind::kMessage
            ? endpoint_.Send({stage_.data + item.at, item.size},
                             stage_.descriptor, item.work)
            : endpoint_.Move(/*write=*/true, {&bytes, &stage_.descriptor, 1},
                             {item.target.address, item.size, item.target.key},
                             landed_, item.work);
    if (!taken) return;
  }
}

}  // namespace weft::libfabric
