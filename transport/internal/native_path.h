// Turns operations into chains of the link's one-sided transfers, keeps within
// its queue, chooses what to signal, and ends operations as the link counts.

#ifndef WEFT_TRANSPORT_INTERNAL_NATIVE_PATH_H_
#define WEFT_TRANSPORT_INTERNAL_NATIVE_PATH_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "weft/transport/internal/bounce_ring.h"
#include "weft/transport/internal/fifo.h"
#include "weft/transport/internal/one_sided_op.h"
#include "weft/transport/internal/session.h"
#include "weft/transport/link.h"

namespace weft::internal {

class NativePath {
 public:
  explicit NativePath(Session& session) : session_(session) {}

  bool idle() const { return posted_ == done_; }
  bool has_room() const { return room() > 0; }

  // Posts a put that nobody waits for, with no operation behind it, if it is
  // small and can go as it is. `lend` allows the fabric to keep its bytes.
  bool TryPost(const Run& run, bool lend) {
    const backend::LinkTraits& traits = session_.traits();
    const backend::Region* region = lend ? run.native() : nullptr;
    if (run.key->remote == nullptr || !has_room() ||
        run.length > (region == nullptr ? traits.max_inline : kMaxUntracked) ||
        run.length > traits.max_transfer) {
      return false;
    }
    const backend::Transfer transfer = {run.local, region, run.key->remote,
                                        run.offset, run.length};
    const bool signal = ++posted_ - signalled_ >= traits.max_transfers / 4;
    if (signal) signalled_ = posted_;
    Count(1);
    session_.link().Write({&transfer, 1}, signal);
    return true;
  }

  // Posts one chain of a put or get. False if it must wait. `budget` pays for
  // bytes that are copied.
  bool Issue(OneSidedOp& op, size_t& budget);
  bool IssueAtomic(OneSidedOp& op);
  // Each of these needs has_room().
  std::unique_ptr<backend::Window> Bind(OneSidedOp& op,
                                        const backend::Region& region,
                                        std::span<std::byte> memory,
                                        Access access);
  // Gives `op` a part that ends once all that is posted is done.
  void Cover(OneSidedOp& op);

  void Collect() {
    if (!idle()) CollectDone();
  }
  void Trim();
  void End(const absl::Status& error);

 private:
  // Posted puts up to this size do not count as bytes in flight.
  static constexpr size_t kMaxUntracked = size_t{16} << 10;

  // A part of `op` that ends when the link has done `number` transfers.
  struct Record {
    OneSidedOp* op;
    uint64_t number = 0;
    uint64_t bounce_mark = 0;
    size_t bytes = 0;
    bool lent = false;
    // For a read through the bounce ring: the last transfer's copy.
    const std::byte* from = nullptr;
    std::byte* to = nullptr;
    size_t size = 0;
  };

  size_t room() const {
    return session_.traits().max_transfers - (posted_ - done_);
  }
  void Count(size_t transfers) {
    session_.counters().transfers += transfers;
    ++session_.counters().doorbells;
  }
  bool Bounce(backend::Transfer& transfer, bool write, Record& record);
  void Track(Record record, size_t transfers);
  void CollectDone();

  Session& session_;
  uint64_t posted_ = 0;
  uint64_t signalled_ = 0;
  uint64_t done_ = 0;
  size_t bytes_in_flight_ = 0;
  Fifo<Record> records_;
  BounceRing bounce_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_NATIVE_PATH_H_
