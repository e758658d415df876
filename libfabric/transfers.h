// A link's gets and puts, from their posting until they are counted as done.
//
// No order is assumed, of the transfers or of their completions. Each asks for
// FI_DELIVERY_COMPLETE, and is counted once all before it are done too. None
// has FI_MORE: if EFA refuses the next, it keeps its send queue locked.

#ifndef WEFT_LIBFABRIC_TRANSFERS_H_
#define WEFT_LIBFABRIC_TRANSFERS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/libfabric/endpoint.h"
#include "weft/libfabric/region.h"
#include "weft/libfabric/wire.h"
#include "weft/transport/internal/base/fifo.h"
#include "weft/transport/link.h"

namespace weft::libfabric {

class Transfers {
 public:
  static constexpr size_t kMaxInline = 64;
  static constexpr size_t kMaxPieces = 4;

  // `depth` is a power of two. The endpoint is closed before this is destroyed.
  static absl::StatusOr<std::unique_ptr<Transfers>> Open(Endpoint& endpoint,
                                                         size_t nic,
                                                         size_t depth);
  Transfers(Endpoint& endpoint, size_t nic, size_t depth,
            const Endpoint::Memory& copies);

  size_t depth() const { return slots_.size() / 2; }
  // From now on, a write is done only when a read of `word` has followed it.
  void ConfirmWritesBy(Target word) { word_ = word; }

  void Move(const backend::Transfer& one, bool write);
  // One transfer, whose pieces lie end to end at the peer.
  void MoveGathered(std::span<const backend::Transfer> pieces, bool write);
  // A transfer that reads the byte at `from` after all earlier ones, and drops
  // it.
  void ReadBack(Target from);
  // One that moves nothing.
  void Skip();
  // Sees to it that all will be counted.
  void Cover() {
    if (word_ && covered_ != count_) ReadBehind(*word_);
  }

  // After a poll. Gives how many are done.
  uint64_t Collect();
  bool busy() const { return front_ != end_; }
  // Whether the provider has refused one, and gives no event when it has room.
  bool refused() const { return !waiting_.empty(); }

 private:
  struct Slot {
    Work work;
    uint64_t count;  // How many are done with it and all before, if not 0.
  };
  struct Operation {
    bool write;
    uint8_t pieces;
    uint32_t slot;
    std::array<iovec, kMaxPieces> local;
    std::array<void*, kMaxPieces> descriptors;
    fi_rma_iov remote;
  };

  void Describe(const backend::Transfer& piece, size_t i,
                Operation& operation) const;
  void Launch(Operation& operation, const backend::Transfer& first,
              size_t length, bool write);
  void ReadBehind(Target from);
  void TakeSlot(Operation& operation, bool counts);
  void Start(Operation& operation);
  bool Post(Operation& operation);
  Slot& slot(uint32_t number) { return slots_[number & mask_]; }

  Endpoint& endpoint_;
  const size_t nic_;
  // kMaxInline bytes for each slot, for what is copied or dropped.
  const Endpoint::Memory copies_;
  std::optional<Target> word_;
  std::vector<Slot> slots_;  // A transfer may take a second, to confirm it.
  const uint32_t mask_;
  uint32_t front_ = 0;
  uint32_t end_ = 0;
  const bool reads_follow_writes_;
  internal::Fifo<Operation> waiting_;  // For room.
  internal::Fifo<Operation> behind_;   // For all earlier slots.
  uint64_t count_ = 0;
  uint64_t covered_ = 0;  // The last that a slot stands for.
  uint64_t done_ = 0;
};

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_TRANSFERS_H_
