// Holds bytes for a peer that is not progressing, and so posts no receives.
//
// The sender parks them in memory of its own, and says where. The peer reads
// them when it wakes, with no help from the sender. So an idle link needs no
// buffers for this, any number of links can do it at once, and nothing waits in
// the send queue, where it would hold up gets and puts.
//
//   sender                            peer
//   kParked ->
//   appends, raises `size`, ...
//                                     sets `closed`; reads `size`, then the
//                                     bytes
//                                 <-  kFetched
//   sends what that had missed
//
// The sender looks at `closed` after each rise of `size`. So either the peer
// sees the rise, or the sender knows that it may not have.

#ifndef WEFT_VERBS_PARKING_H_
#define WEFT_VERBS_PARKING_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "weft/verbs/buffers.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {

// The sender's side.
class Parking {
 public:
  // As large as the locked-memory limit allows, up to Link::kHolds.
  static std::optional<Parking> Create(const Nic& nic);

  size_t capacity() const;
  uint64_t address() const { return reinterpret_cast<uintptr_t>(data()); }
  uint32_t rkey() const { return slab_.rkey(); }

  // Empty once it is full, or the peer has come.
  std::span<std::byte> Reserve() const;
  void Append(size_t size) { filled_ += size; }
  size_t filled() const { return filled_; }
  // Lets the peer see the first `size` bytes.
  void Publish(size_t size);
  bool published() const { return published_ == filled_; }
  // The bytes that the peer is not sure to get by itself.
  std::span<const std::byte> held() const;

  // False if the peer claims more than there was.
  bool OnFetched(size_t size);
  bool fetched() const { return fetched_; }
  void NoteSent(size_t size) { gone_ += size; }

 private:
  explicit Parking(Slab slab) : slab_(std::move(slab)) {}

  std::byte* data() const { return slab_.At(0, 0).data; }

  Slab slab_;
  size_t filled_ = 0;
  size_t published_ = 0;
  size_t gone_ = 0;
  bool fetched_ = false;
};

// The peer's side: a series of work requests, each once the last is done.
class Fetch {
 public:
  // Without memory for it, it fetches nothing.
  Fetch(const Nic& nic, uint64_t address, uint32_t rkey);

  bool done() const { return !slab_ || (steps_ > 2 && fetched_ == size_); }
  uint32_t fetched() const { return static_cast<uint32_t>(fetched_); }

  // Fills in the next request. `piece` is its only one.
  void Next(ibv_send_wr& request, ibv_sge& piece);
  // That is done. Gives what it has brought, until the next call.
  std::span<const std::byte> OnDone();

 private:
  const uint64_t address_;
  const uint32_t rkey_;
  std::optional<Slab> slab_;
  int steps_ = 1;
  uint64_t size_ = 0;
  uint64_t fetched_ = 0;
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_PARKING_H_
