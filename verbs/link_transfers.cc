// The part of Link that posts one-sided transfers.

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "weft/transport/link.h"
#include "weft/transport/slice.h"
#include "weft/verbs/chain.h"
#include "weft/verbs/confirmations.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/link.h"
#include "weft/verbs/queue_pair.h"
#include "weft/verbs/region.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

using backend::Transfer;

const Region& LocalOf(const Transfer& transfer) {
  return *static_cast<const Region*>(transfer.region);
}
const RemoteRegion& RemoteOf(const Transfer& transfer) {
  return *static_cast<const RemoteRegion*>(transfer.remote);
}

// A flag or a counter, which must neither tear nor pass the data before it.
bool IsWord(const Transfer& transfer) {
  return transfer.length <= sizeof(uint64_t);
}

[[gnu::always_inline]] inline void BuildInline(ibv_qp_ex* qp,
                                               const Transfer& write,
                                               unsigned flags) {
  const RemoteRegion& remote = RemoteOf(write);
  qp->wr_flags = flags | IBV_SEND_INLINE;
  ibv_wr_rdma_write(qp, remote.rkeys[0], remote.address + write.offset);
  ibv_wr_set_inline_data(qp, write.local, write.length);
}

}  // namespace

absl::StatusOr<std::unique_ptr<backend::RemoteRegion>> Link::Import(
    std::string_view key, uint64_t skip) {
  const absl::StatusOr<Key> decoded = DecodeKey(key);
  if (!decoded.ok()) return decoded.status();
  const Key::Entry* const found = decoded->On(peer_.nic);
  if (found == nullptr) return nullptr;
  Key::Entry keys = *found;
  if (reactor_.nics().options().rdma.relaxed_ordering == false) {
    keys.relaxed_rkey = 0;
  }
  if (keys.relaxed_rkey != 0) has_relaxed_keys_ = true;
  // Whatever this side's options and NIC, another writer may use such a key.
  const auto relaxed = [](const auto& one) { return one.relaxed_rkey != 0; };
  if (std::ranges::any_of(decoded->entries, relaxed) &&
      !std::exchange(must_land_, true)) {
    Fence();
  }
  ChoosePosting();
  return std::make_unique<RemoteRegion>(decoded->address + skip, keys,
                                        queue_pair_->port().nic->bit());
}

void Link::BecomeRail() {
  rail_ = must_land_ = true;
  ChoosePosting();
}

void Link::ChoosePosting() {
  confirms_ =
      must_land_ || (queue_pair_ != nullptr && queue_pair_->limits().iwarp);
  unconfirmed_ = confirms_ ? nullptr : extended_;
  direct_ = has_relaxed_keys_ ? nullptr : unconfirmed_;
}

Confirmations& Link::confirmations() {
  if (confirmations_ == nullptr) {
    Confirmations::Owner& owner = *this;
    confirmations_ = std::make_unique<Confirmations>(*queue_pair_, owner);
  }
  return *confirmations_;
}

bool Link::MayRelax(std::span<const Transfer> pieces, bool write,
                    size_t repeats) {
  size_t bytes = 0;
  for (const Transfer& piece : pieces) {
    if (!IsWord(piece) && (!write || RemoteOf(piece).has_relaxed_key())) {
      bytes += piece.length;
    }
  }
  if (bytes * repeats < kMinBulk) return false;
  if (fence_ <= (rail_ ? transfers_done_ : confirmations().landed())) {
    return true;
  }
  confirmations().Request(fence_);
  return false;
}

void Link::Confirm() {
  if (!open()) return;
  // On iWARP, an empty read stands for the acknowledgement that writes lack.
  must_land_ ? confirmations().Request(posted())
             : queue_pair_->PostProbe(transfer_id_ | transfers_posted_);
}

inline uint64_t Link::NextTransferId(size_t count) {
  transfers_posted_ += static_cast<uint16_t>(count);
  return transfer_id_ | transfers_posted_;
}

template <bool kAnyMemory>
[[gnu::always_inline]] inline bool Link::Inlines(const Transfer& write) const {
  return write.length <= inline_size_ &&
         !(kAnyMemory && write.region != nullptr && write.region->on_device());
}

// This is the cost of every put and get.
template <ibv_wr_opcode kOpcode, bool kAnyMemory>
[[gnu::always_inline]] inline void Link::Build(ibv_qp_ex* qp,
                                               const Transfer& transfer,
                                               unsigned flags,
                                               bool relax) const {
  if (kOpcode == IBV_WR_RDMA_WRITE && Inlines<kAnyMemory>(transfer))
      [[likely]] {
    return BuildInline(qp, transfer, flags);
  }
  const bool relaxed = relax && !IsWord(transfer);
  const RemoteRegion& remote = RemoteOf(transfer);
  const uint32_t rkey = remote.rkeys[relaxed];
  qp->wr_flags = flags;
  kOpcode == IBV_WR_RDMA_WRITE
      ? ibv_wr_rdma_write(qp, rkey, remote.address + transfer.offset)
      : ibv_wr_rdma_read(qp, rkey, remote.address + transfer.offset);
  const ibv_sge piece =
      LocalOf(transfer).Piece(nic_, transfer.local, transfer.length, relaxed);
  ibv_wr_set_sge(qp, piece.lkey, piece.addr, piece.length);
}

template <ibv_wr_opcode kOpcode>
[[gnu::always_inline]] inline void Link::PostTransfers(
    std::span<const Transfer> chain, bool signal) {
  ibv_qp_ex* const qp = direct_;
  if (qp == nullptr) [[unlikely]] {
    return PostWithCare<kOpcode>(chain, signal);
  }
  PostDirectly<kOpcode, false>(qp, chain, signal, /*relax=*/false);
}

template <ibv_wr_opcode kOpcode>
[[gnu::noinline]] void Link::PostWithCare(std::span<const Transfer> chain,
                                          bool signal) {
  if (!open()) return;
  const bool relax =
      has_relaxed_keys_ && MayRelax(chain, kOpcode == IBV_WR_RDMA_WRITE);
  const bool confirm = signal && kOpcode == IBV_WR_RDMA_WRITE && confirms_;
  if (extended_ != nullptr) {
    PostDirectly<kOpcode, true>(extended_, chain, signal && !confirm, relax);
  } else {
    PostList<kOpcode>(chain, signal && !confirm, relax);
  }
  if (confirm) Confirm();
}

template <ibv_wr_opcode kOpcode, bool kAnyMemory>
[[gnu::always_inline]] inline void Link::PostDirectly(
    ibv_qp_ex* qp, std::span<const Transfer> chain, bool signal, bool relax) {
  ibv_wr_start(qp);
  // One id serves: only the last completes, unless the link fails, and then any
  // of the link's will do.
  const uint64_t id = NextTransferId(chain.size());
  if (signal) qp->wr_id = id;
#pragma GCC unroll 4
  for (const Transfer& transfer : chain.first(chain.size() - 1)) {
    Build<kOpcode, kAnyMemory>(qp, transfer, 0, relax);
  }
  Build<kOpcode, kAnyMemory>(qp, chain.back(), signal ? IBV_SEND_SIGNALED : 0,
                             relax);
  if (const int error = ibv_wr_complete(qp)) [[unlikely]] {
    OnPostFailed(error);
  }
}

// With ibv_post_send, which every provider has. On rxe it takes 60 more
// instructions for a lone transfer, and 30 for each of a chain.
template <ibv_wr_opcode kOpcode>
inline void Link::PostList(std::span<const Transfer> chain, bool signal,
                           bool relax) {
  const uint64_t id = NextTransferId(chain.size());
  const std::span requests =
      std::span(reactor_.chain().requests).last(chain.size());
  Request* request = requests.data();
  for (const Transfer& transfer : chain) {
    auto& [work, piece] = *request++;
    if (kOpcode == IBV_WR_RDMA_WRITE && Inlines<true>(transfer)) {
      piece.addr = reinterpret_cast<uintptr_t>(transfer.local);
      piece.length = static_cast<uint32_t>(transfer.length);
      work.send_flags = IBV_SEND_INLINE;
      work.wr.rdma.rkey = RemoteOf(transfer).rkeys[0];
    } else {
      const bool relaxed = relax && !IsWord(transfer);
      piece = LocalOf(transfer).Piece(nic_, transfer.local, transfer.length,
                                      relaxed);
      work.send_flags = 0;
      work.wr.rdma.rkey = RemoteOf(transfer).rkeys[relaxed];
    }
    work.wr_id = id;
    work.opcode = kOpcode;
    work.wr.rdma.remote_addr = RemoteOf(transfer).address + transfer.offset;
  }
  if (signal) requests.back().work.send_flags |= IBV_SEND_SIGNALED;
  queue_pair_->Post(&requests[0].work);
}

void Link::Write(std::span<const Transfer> chain, bool signal) {
  // One test spares a host without GPUs another for each transfer.
  if (device_->knows_device_memory()) [[unlikely]] {
    return PostWithCare<IBV_WR_RDMA_WRITE>(chain, signal);
  }
  PostTransfers<IBV_WR_RDMA_WRITE>(chain, signal);
}

// An inline write is strict, so it needs no choice of key.
[[gnu::always_inline]] inline void Link::PostOne(ibv_qp_ex* qp,
                                                 const Transfer& one,
                                                 bool signal) {
  if (one.length > inline_size_ || qp == nullptr) {
    return PostTransfers<IBV_WR_RDMA_WRITE>({&one, 1}, signal);
  }
  ibv_wr_start(qp);
  const uint64_t id = NextTransferId();
  if (signal) qp->wr_id = id;
  BuildInline(qp, one, signal ? IBV_SEND_SIGNALED : 0);
  if (const int error = ibv_wr_complete(qp)) [[unlikely]] {
    OnPostFailed(error);
  }
}

void Link::WriteSignalled(const Transfer& one) {
  PostOne(unconfirmed_, one, /*signal=*/true);
}

void Link::WriteUnsignalled(const Transfer& one) {
  PostOne(extended_, one, /*signal=*/false);
}

void Link::Read(std::span<const Transfer> chain) {
  PostTransfers<IBV_WR_RDMA_READ>(chain, /*signal=*/true);
}

template <ibv_wr_opcode kOpcode>
inline void Link::PostPages(ibv_qp_ex* qp, const backend::PageChain& pages,
                            unsigned last_flags, bool relax) {
  // In registers, whatever the provider's calls may write.
  const backend::PageChain chain = pages;
  const Transfer& first = chain.first;
  const ibv_sge local =
      LocalOf(first).Piece(nic_, first.local, first.length, relax);
  const uint64_t remote = RemoteOf(first).address + first.offset;
  const uint32_t rkey = RemoteOf(first).rkeys[relax];
  const auto build = [&](size_t i) {
    const uint64_t there = remote + chain.remote_pages[i] * chain.remote_stride;
    kOpcode == IBV_WR_RDMA_WRITE ? ibv_wr_rdma_write(qp, rkey, there)
                                 : ibv_wr_rdma_read(qp, rkey, there);
    ibv_wr_set_sge(qp, local.lkey,
                   local.addr + chain.local_pages[i] * chain.local_stride,
                   local.length);
  };
  ibv_wr_start(qp);
  qp->wr_id = NextTransferId(chain.size());
  qp->wr_flags = 0;
  const size_t last = chain.size() - 1;
#pragma GCC unroll 2
  for (size_t i = 0; i < last; ++i) build(i);
  qp->wr_flags = last_flags;
  build(last);
  if (const int error = ibv_wr_complete(qp)) [[unlikely]] {
    OnPostFailed(error);
  }
}

void Link::MovePages(const backend::PageChain& pages, bool write) {
  if (extended_ == nullptr) return backend::Link::MovePages(pages, write);
  const bool relax =
      has_relaxed_keys_ && MayRelax({&pages.first, 1}, write, pages.size());
  if (!open()) return;
  if (!write) {
    return PostPages<IBV_WR_RDMA_READ>(extended_, pages, IBV_SEND_SIGNALED,
                                       relax);
  }
  PostPages<IBV_WR_RDMA_WRITE>(extended_, pages,
                               confirms_ ? 0 : IBV_SEND_SIGNALED, relax);
  if (confirms_) Confirm();
}

void Link::MoveGathered(std::span<const Transfer> pieces,
                        std::span<const uint8_t> counts, bool write) {
  if (!open()) return;
  const bool relax = has_relaxed_keys_ &&
                     std::ranges::none_of(pieces, IsWord) &&
                     MayRelax(pieces, write);
  std::array<ibv_sge, kMaxChain * kMaxPieces> elements;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Transfer& piece = pieces[i];
    elements[i] = LocalOf(piece).Piece(nic_, piece.local, piece.length, relax);
  }
  const uint64_t id = NextTransferId(counts.size());
  std::array<ibv_send_wr, kMaxChain> requests;
  for (size_t i = 0, at = 0; i < counts.size(); at += counts[i++]) {
    const bool last = i + 1 == counts.size();
    const RemoteRegion& remote = RemoteOf(pieces[at]);
    ibv_send_wr& work = requests[i];
    work.wr_id = id;
    work.next = last ? nullptr : &requests[i + 1];
    work.sg_list = &elements[at];
    work.num_sge = counts[i];
    work.opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
    work.send_flags = 0;
    work.imm_data = 0;
    work.wr.rdma = {remote.address + pieces[at].offset, remote.rkeys[relax]};
  }
  const bool confirm = write && confirms_;
  if (!confirm) requests[counts.size() - 1].send_flags = IBV_SEND_SIGNALED;
  queue_pair_->Post(requests.data());
  if (confirm) Confirm();
}

// Its completion would count earlier writes as done. And an atomic's answer can
// leave before the new value is in memory.
void Link::PostLast(ibv_send_wr& work) {
  work.wr_id = NextTransferId();
  work.send_flags = confirms_ ? 0 : IBV_SEND_SIGNALED;
  queue_pair_->Post(&work);
  if (confirms_) Confirm();
}

bool Link::reaches_atomics() const {
  return peer_.serves_atomics &&
         queue_pair_->limits().atomics != IBV_ATOMIC_NONE;
}

void Link::PostAtomic(ibv_wr_opcode opcode, const Transfer& word,
                      uint64_t compare_or_add, uint64_t swap) {
  if (!open()) return;
  ibv_sge piece = LocalOf(word).Piece(nic_, word.local, sizeof(uint64_t));
  ibv_send_wr work = {};
  work.sg_list = &piece;
  work.num_sge = 1;
  work.opcode = opcode;
  work.wr.atomic = {RemoteOf(word).address + word.offset, compare_or_add, swap,
                    RemoteOf(word).rkeys[0]};
  PostLast(work);
}

void Link::FetchAdd(const Transfer& word, uint64_t addend) {
  PostAtomic(IBV_WR_ATOMIC_FETCH_AND_ADD, word, addend, 0);
}

void Link::CompareSwap(const Transfer& word, uint64_t expected,
                       uint64_t desired) {
  PostAtomic(IBV_WR_ATOMIC_CMP_AND_SWP, word, expected, desired);
}

void Link::Signal() {
  if (!open()) return;
  const uint64_t id = NextTransferId();
  must_land_ ? confirmations().RequestNow(posted())
             : queue_pair_->PostProbe(id);
}

void Link::ReadBack(const backend::RemoteRegion& remote) {
  if (!open()) return;
  const auto& own = static_cast<const RemoteRegion&>(remote);
  queue_pair_->PostRead(NextTransferId(), {own.address, own.rkeys[0]});
}

size_t Link::free_windows() const {
  return queue_pair_->limits().windows - windows_;
}

std::unique_ptr<backend::Window> Link::Bind(const backend::Region& region,
                                            std::span<std::byte> memory,
                                            Access access) {
  if (!open()) return nullptr;
  ibv_send_wr work = {};
  std::unique_ptr<Window> window =
      static_cast<const Region&>(region).CreateWindow(*queue_pair_->port().nic,
                                                      memory, access, key_byte_,
                                                      *events_, windows_, work);
  if (window == nullptr) return nullptr;
  PostLast(work);
  return window;
}

}  // namespace weft::verbs
