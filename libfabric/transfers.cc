#include "weft/libfabric/transfers.h"

#include <rdma/fabric.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "weft/transport/internal/host/copy.h"

namespace weft::libfabric {

absl::StatusOr<std::unique_ptr<Transfers>> Transfers::Open(Endpoint& endpoint,
                                                           size_t nic,
                                                           size_t depth) {
  const auto copies =
      endpoint.Allocate(2 * depth * kMaxInline, FI_READ | FI_WRITE);
  if (!copies.ok()) return copies.status();
  return std::make_unique<Transfers>(endpoint, nic, depth, *copies);
}

Transfers::Transfers(Endpoint& endpoint, size_t nic, size_t depth,
                     const Endpoint::Memory& copies)
    : endpoint_(endpoint),
      nic_(nic),
      copies_(copies),
      slots_(2 * depth),
      mask_(static_cast<uint32_t>(slots_.size() - 1)),
      reads_follow_writes_((endpoint.domain().info().tx_attr->msg_order &
                            (FI_ORDER_RAW | FI_ORDER_RMA_RAW)) != 0) {}

inline bool Transfers::Post(Operation& operation) {
  return endpoint_.Move(
      operation.write,
      {operation.local.data(), operation.descriptors.data(), operation.pieces},
      operation.remote, FI_DELIVERY_COMPLETE, slot(operation.slot).work);
}

inline void Transfers::TakeSlot(Operation& operation, bool counts) {
  operation.slot = end_++;
  Slot& own = slot(operation.slot);
  own.count = counts ? covered_ = count_ : 0;
  own.work.done = false;
}

inline void Transfers::Start(Operation& operation) {
  if (!waiting_.empty() || !Post(operation)) waiting_.Push(operation);
}

inline void Transfers::Describe(const backend::Transfer& piece, size_t i,
                                Operation& operation) const {
  operation.local[i] = {piece.local, piece.length};
  operation.descriptors[i] =
      static_cast<const Region*>(piece.region)->descriptor(nic_);
}

inline void Transfers::Launch(Operation& operation,
                              const backend::Transfer& first, size_t length,
                              bool write) {
  const Target& start = static_cast<const RemoteRegion*>(first.remote)->start;
  operation.write = write;
  operation.remote = {start.address + first.offset, length, start.key};
  ++count_;
  TakeSlot(operation, /*counts=*/!write || !word_);
  Start(operation);
}

void Transfers::Move(const backend::Transfer& one, bool write) {
  Operation operation;
  operation.pieces = 1;
  if (write && one.length <= kMaxInline &&
      (one.region == nullptr || !one.region->on_device())) {
    std::byte* const copy = copies_.data + (end_ & mask_) * kMaxInline;
    internal::CopyBytes(copy, one.local, one.length);
    operation.local[0] = {copy, one.length};
    operation.descriptors[0] = copies_.descriptor;
  } else {
    Describe(one, 0, operation);
  }
  Launch(operation, one, one.length, write);
}

void Transfers::MoveGathered(std::span<const backend::Transfer> pieces,
                             bool write) {
  if (pieces.size() == 1) return Move(pieces[0], write);
  Operation operation;
  operation.pieces = static_cast<uint8_t>(pieces.size());
  size_t length = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    Describe(pieces[i], i, operation);
    length += pieces[i].length;
  }
  Launch(operation, pieces[0], length, write);
}

void Transfers::ReadBehind(Target from) {
  Operation operation = {
      .write = false,
      .pieces = 1,
      .slot = 0,
      .local = {{{copies_.data + (end_ & mask_) * kMaxInline, 1}}},
      .descriptors = {copies_.descriptor},
      .remote = {from.address, 1, from.key}};
  const bool waits = busy() && !reads_follow_writes_;
  TakeSlot(operation, /*counts=*/true);
  waits ? behind_.Push(operation) : Start(operation);
}

void Transfers::ReadBack(Target from) {
  ++count_;
  ReadBehind(from);
}

void Transfers::Skip() {
  if (covered_ != count_++) return Cover();
  (busy() ? slot(end_ - 1).count : done_) = covered_ = count_;
}

uint64_t Transfers::Collect() {
  for (; busy() && slot(front_).work.done; ++front_) {
    done_ = std::max(done_, slot(front_).count);
  }
  if (!behind_.empty() && behind_.front().slot == front_) {
    waiting_.Push(behind_.Pop());
  }
  while (!waiting_.empty() && endpoint_.failure().ok() &&
         Post(waiting_.front())) {
    waiting_.Drop(1);
  }
  return done_;
}

}  // namespace weft::libfabric
