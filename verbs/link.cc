#include "weft/verbs/link.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/insight.h"
#include "weft/transport/internal/base/random.h"
#include "weft/transport/link.h"
#include "weft/transport/slice.h"
#include "weft/verbs/chain.h"
#include "weft/verbs/channel.h"
#include "weft/verbs/completions.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/queue_pair.h"
#include "weft/verbs/reactor.h"
#include "weft/verbs/region.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

using backend::Transfer;

constexpr size_t kDefaultMaxTransfer = 1 << 20;

// How long a destructor waits for the peer's device, not its CPU, to take the
// last sends. Only a peer that is lost, and not yet known to be, takes it all.
constexpr auto kLinger = std::chrono::milliseconds(50);

const Region& LocalOf(const Transfer& transfer) {
  return *static_cast<const Region*>(transfer.region);
}
const RemoteRegion& RemoteOf(const Transfer& transfer) {
  return *static_cast<const RemoteRegion*>(transfer.remote);
}

}  // namespace

Link::Link(Reactor& reactor)
    : reactor_(reactor), key_byte_(static_cast<uint8_t>(internal::RandomId())) {
  reactor.Add(*this);
}

Link::~Link() = default;

void Link::Attach(backend::LinkEvents& events, std::string peer_name) {
  events_ = &events;
  peer_name_ = std::move(peer_name);
}

absl::Status Link::CreateQueuePair(const Port& port) {
  auto queue_pair = QueuePair::Create(reactor_.completions(), port,
                                      reactor_.nics().options().rdma, *this);
  if (!queue_pair.ok()) return queue_pair.status();
  queue_pair_ = *std::move(queue_pair);
  nic_ = port.nic->index();
  inline_size_ = queue_pair_->limits().inline_size;
  return absl::OkStatus();
}

absl::Status Link::OpenChannel() {
  auto channel =
      Channel::Create(*queue_pair_, reactor_.pools(*queue_pair_->port().nic));
  if (!channel.ok()) return channel.status();
  channel_ = *std::move(channel);
  return absl::OkStatus();
}

void Link::SetPeer(const Terms& peer) {
  peer_nic_ = peer.nic;
  channel_->SetPeer(peer);
}

void Link::Connected() {
  if (!connecting()) return;
  state_ = State::kOpen;
  transfer_id_ = queue_pair_->reservation().Id(Work::kTransfer);
  direct_ = queue_pair_->extended();
  if (direct_ != nullptr) direct_->wr_id = transfer_id_;
  events_->OnConnected();
}

void Link::Break(absl::Status cause) {
  direct_ = nullptr;
  if (state_ == State::kLeaving) state_ = State::kDead;
  if (!connecting() && !open()) return;
  failure_ = std::move(cause);
  state_ = open() ? State::kBroken : State::kNeverOpened;
  reactor_.Schedule(*this);
}

void Link::HangUp(bool always) {
  direct_ = nullptr;
  if (open() && (always || !channel_->all_sent())) {
    state_ = State::kLeaving;
    channel_->SayGoodbye();
    const auto deadline = std::chrono::steady_clock::now() + kLinger;
    while (true) {
      queue_pair_->reservation().DeliverOwn();
      if (state_ == State::kDead || channel_->all_sent() ||
          std::chrono::steady_clock::now() > deadline) {
        break;
      }
      std::this_thread::sleep_for(std::chrono::microseconds(10));
    }
  }
  state_ = State::kDead;
  queue_pair_.reset();
}

void Link::Tick() {
  if (queue_pair_ == nullptr || events_ == nullptr) return;
  if (const Nic& nic = *queue_pair_->port().nic; nic.failed()) {
    Break(absl::UnavailableError(nic.name() + " failed, or was removed"));
  }
  if (!open()) return;
  channel_->Tick();
  if (reactor_.nics().options().peer_timeout != absl::InfiniteDuration()) {
    channel_->Probe();
  }
}

// A probe's fate shows in a later call.
bool Link::SeemsDead() {
  if (open()) queue_pair_->reservation().DeliverOwn();
  if (open()) channel_->Probe();
  return !open();
}

void Link::Stretch() {
  if (!open()) return;
  channel_->Stretch();
  reactor_.Schedule(*this);
}

void Link::ServeParking() {
  channel_->ServeParking(transfers_posted_ !=
                         static_cast<uint16_t>(transfers_done_));
  may_hold_ = channel_->parking();
  bytes_held_ = channel_->bytes_held();
}

void Link::DoChores() {
  const LogSink& log = reactor_.nics().options().log;
  channel_->ServeFetch(
      [this](std::span<const std::byte> bytes) { events_->OnBytes(bytes); });
  ServeParking();
  const std::optional<size_t> room = channel_->StartParking();
  may_hold_ = channel_->parking();
  if (room && *room < kHolds && log) {
    log(absl::LogSeverity::kWarning,
        absl::StrFormat("locked memory holds only %d of %d KiB for a peer that "
                        "is not progressing; raise `ulimit -l`",
                        *room >> 10, kHolds >> 10));
  }
  events_->OnProgress();
}

void Link::Serve() {
  if (open() && channel_->has_chores()) DoChores();
  if (open()) channel_->ReturnCredits();
  if (state_ != State::kBroken && state_ != State::kNeverOpened) return;
  if (state_ == State::kBroken) queue_pair_->reservation().DeliverOwn();
  if (queue_pair_ != nullptr) queue_pair_->Halt();
  state_ = State::kDead;
  events_->OnFailure(std::move(failure_));
}

void Link::OnPostFailed(int error) {
  Break(Cannot("post work to " + queue_pair_->port().name(), error));
}

void Link::OnError(ibv_wc_status status) {
  if (connecting() && Recover(status)) return;
  // The peer hangs up on an access that it refuses, and that can arrive first.
  if (state_ == State::kBroken && status == IBV_WC_REM_ACCESS_ERR) {
    failure_ = CompletionError(status);
  }
  Break(CompletionError(status));
}

void Link::OnCompletion(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    return OnError(completion.status);
  }
  if (WorkOf(completion.wr_id) != Work::kTransfer)
    return OnChannelCompletion(completion);
  transfers_done_ +=
      static_cast<uint16_t>(SequenceOf(completion.wr_id) - transfers_done_);
  if (open() || state_ == State::kBroken) events_->OnProgress();
}

void Link::OnChannelCompletion(const ibv_wc& completion) {
  if (!open()) [[unlikely]] {
    if (state_ == State::kDead || state_ == State::kNeverOpened) return;
    Connected();
  }
  size_t loans = 0;
  if (WorkOf(completion.wr_id) == Work::kSend) {
    loans = channel_->OnSent(SequenceOf(completion.wr_id));
    loans_returned_ += loans;
  } else {
    OnReceived(completion.byte_len);
  }
  if (state_ == State::kLeaving || state_ == State::kDead) return;
  if (channel_->Unblocked() || loans > 0) events_->OnProgress();
  if (channel_->owes_credits() || channel_->has_chores())
    reactor_.Schedule(*this);
}

void Link::OnReceived(uint32_t size) {
  std::span<const std::byte> bytes;
  switch (channel_->OnReceived(size, bytes)) {
    case Channel::Arrival::kBytes:
      if (!bytes.empty() && state_ != State::kLeaving) events_->OnBytes(bytes);
      return;
    case Channel::Arrival::kGoodbye:
      return Break(absl::UnavailableError("the peer closed the connection"));
    case Channel::Arrival::kMalformed:
      return Break(absl::UnavailableError("the peer broke the verbs protocol"));
  }
}

backend::LinkTraits Link::traits() const {
  const DeviceLimits& limits = queue_pair_->limits();
  const size_t wish = reactor_.nics().options().rdma.max_transfer_size.value_or(
      kDefaultMaxTransfer);
  return {.max_transfers = limits.transfers,
          .max_transfer =
              std::min<size_t>(wish, queue_pair_->port_attributes().max_msg_sz),
          .max_inline = limits.inline_size,
          .ordered = true,
          .max_pieces = limits.pieces,
          .max_granted = limits.windows_drain ? SIZE_MAX : kMaxPinnedForGrant};
}

Description Link::Describe() const {
  return {.backend = {},
          .peer = peer_name_,
          .device = queue_pair_->port().name(),
          .lanes = "rc",
          .rdma = true};
}

std::span<std::byte> Link::Reserve() {
  return open() ? channel_->Reserve() : std::span<std::byte>();
}

size_t Link::Borrowable(size_t staged, const backend::Loan& loan) {
  return open() ? channel_->Borrowable(staged, loan) : 0;
}

void Link::Send(size_t staged, const backend::Loan& loan) {
  if (!open()) return;
  channel_->Send(staged, loan);
  if (may_hold_) [[unlikely]] {
    ServeParking();
  }
}

absl::StatusOr<std::unique_ptr<backend::RemoteRegion>> Link::Import(
    std::string_view key, uint64_t skip) {
  const absl::StatusOr<Key> decoded = DecodeKey(key);
  if (!decoded.ok()) return decoded.status();
  const std::optional<uint32_t> rkey = decoded->RkeyOn(peer_nic_);
  if (!rkey) return nullptr;
  return std::make_unique<RemoteRegion>(decoded->address + skip, *rkey);
}

inline uint64_t Link::NextTransferId(size_t count) {
  transfers_posted_ += static_cast<uint16_t>(count);
  return transfer_id_ | transfers_posted_;
}

// This is the cost of every put and get.
template <ibv_wr_opcode kOpcode>
[[gnu::always_inline]] inline void Link::Build(ibv_qp_ex* qp,
                                               const Transfer& transfer,
                                               unsigned flags) const {
  const RemoteRegion& remote = RemoteOf(transfer);
  if (kOpcode == IBV_WR_RDMA_WRITE && transfer.length <= inline_size_)
      [[likely]] {
    qp->wr_flags = flags | IBV_SEND_INLINE;
    ibv_wr_rdma_write(qp, remote.rkey, remote.address + transfer.offset);
    return ibv_wr_set_inline_data(qp, transfer.local, transfer.length);
  }
  qp->wr_flags = flags;
  kOpcode == IBV_WR_RDMA_WRITE
      ? ibv_wr_rdma_write(qp, remote.rkey, remote.address + transfer.offset)
      : ibv_wr_rdma_read(qp, remote.rkey, remote.address + transfer.offset);
  const ibv_sge piece =
      LocalOf(transfer).Piece(nic_, transfer.local, transfer.length);
  ibv_wr_set_sge(qp, piece.lkey, piece.addr, piece.length);
}

template <ibv_wr_opcode kOpcode>
[[gnu::always_inline]] inline void Link::PostTransfers(
    std::span<const Transfer> chain, bool signal) {
  ibv_qp_ex* const qp = direct_;
  if (qp == nullptr) [[unlikely]] {
    return PostList<kOpcode>(chain, signal);
  }
  ibv_wr_start(qp);
  // One id serves: only the last completes, unless the link fails, and then any
  // of the link's will do.
  const uint64_t id = NextTransferId(chain.size());
  if (signal) qp->wr_id = id;
#pragma GCC unroll 4
  for (const Transfer& transfer : chain.first(chain.size() - 1)) {
    Build<kOpcode>(qp, transfer, 0);
  }
  Build<kOpcode>(qp, chain.back(), signal ? IBV_SEND_SIGNALED : 0);
  if (const int error = ibv_wr_complete(qp)) [[unlikely]] {
    OnPostFailed(error);
  }
}

// With ibv_post_send, which every provider has. On rxe it takes 60 more
// instructions for a lone transfer, and 30 for each of a chain.
template <ibv_wr_opcode kOpcode>
[[gnu::noinline]] void Link::PostList(std::span<const Transfer> chain,
                                      bool signal) {
  if (!open()) return;
  const uint64_t id = NextTransferId(chain.size());
  const std::span requests =
      std::span(reactor_.chain().requests).last(chain.size());
  Request* request = requests.data();
  for (const Transfer& transfer : chain) {
    auto& [work, piece] = *request++;
    if (kOpcode == IBV_WR_RDMA_WRITE && transfer.length <= inline_size_) {
      piece.addr = reinterpret_cast<uintptr_t>(transfer.local);
      piece.length = static_cast<uint32_t>(transfer.length);
      work.send_flags = IBV_SEND_INLINE;
    } else {
      piece = LocalOf(transfer).Piece(nic_, transfer.local, transfer.length);
      work.send_flags = 0;
    }
    work.wr_id = id;
    work.opcode = kOpcode;
    work.wr.rdma.remote_addr = RemoteOf(transfer).address + transfer.offset;
    work.wr.rdma.rkey = RemoteOf(transfer).rkey;
  }
  const bool confirm =
      signal && kOpcode == IBV_WR_RDMA_WRITE && queue_pair_->limits().iwarp;
  if (signal && !confirm) requests.back().work.send_flags |= IBV_SEND_SIGNALED;
  queue_pair_->Post(&requests[0].work);
  if (confirm && open()) queue_pair_->PostEmpty(id);
}

void Link::Write(std::span<const Transfer> chain, bool signal) {
  PostTransfers<IBV_WR_RDMA_WRITE>(chain, signal);
}

void Link::WriteSignalled(const Transfer& one) {
  PostTransfers<IBV_WR_RDMA_WRITE>({&one, 1}, /*signal=*/true);
}

void Link::WriteUnsignalled(const Transfer& one) {
  PostTransfers<IBV_WR_RDMA_WRITE>({&one, 1}, /*signal=*/false);
}

void Link::Read(std::span<const Transfer> chain) {
  PostTransfers<IBV_WR_RDMA_READ>(chain, /*signal=*/true);
}

template <ibv_wr_opcode kOpcode>
inline void Link::PostPages(const backend::PageChain& pages) {
  // In registers, whatever the provider's calls may write.
  const backend::PageChain chain = pages;
  const Transfer& first = chain.first;
  const ibv_sge local = LocalOf(first).Piece(nic_, first.local, first.length);
  const uint64_t remote = RemoteOf(first).address + first.offset;
  const uint32_t rkey = RemoteOf(first).rkey;
  ibv_qp_ex* const qp = direct_;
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
  qp->wr_flags = IBV_SEND_SIGNALED;
  build(last);
  if (const int error = ibv_wr_complete(qp)) [[unlikely]] {
    OnPostFailed(error);
  }
}

void Link::MovePages(const backend::PageChain& pages, bool write) {
  if (direct_ == nullptr) return backend::Link::MovePages(pages, write);
  write ? PostPages<IBV_WR_RDMA_WRITE>(pages)
        : PostPages<IBV_WR_RDMA_READ>(pages);
}

void Link::MoveGathered(std::span<const Transfer> pieces,
                        std::span<const uint8_t> counts, bool write) {
  if (!open()) return;
  std::array<ibv_sge, kMaxChain * kMaxPieces> elements;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Transfer& piece = pieces[i];
    elements[i] = LocalOf(piece).Piece(nic_, piece.local, piece.length);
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
    work.send_flags = last ? IBV_SEND_SIGNALED : 0;
    work.imm_data = 0;
    work.wr.rdma = {remote.address + pieces[at].offset, remote.rkey};
  }
  queue_pair_->Post(requests.data());
}

void Link::PostAtomic(ibv_wr_opcode opcode, const Transfer& word,
                      uint64_t compare_or_add, uint64_t swap) {
  if (!open()) return;
  ibv_sge piece = LocalOf(word).Piece(nic_, word.local, sizeof(uint64_t));
  ibv_send_wr work = {};
  work.wr_id = NextTransferId();
  work.sg_list = &piece;
  work.num_sge = 1;
  work.opcode = opcode;
  work.send_flags = IBV_SEND_SIGNALED;
  work.wr.atomic = {RemoteOf(word).address + word.offset, compare_or_add, swap,
                    RemoteOf(word).rkey};
  queue_pair_->Post(&work);
}

void Link::FetchAdd(const Transfer& word, uint64_t addend) {
  PostAtomic(IBV_WR_ATOMIC_FETCH_AND_ADD, word, addend, 0);
}

void Link::CompareSwap(const Transfer& word, uint64_t expected,
                       uint64_t desired) {
  PostAtomic(IBV_WR_ATOMIC_CMP_AND_SWP, word, expected, desired);
}

void Link::Signal() {
  if (open()) queue_pair_->PostEmpty(NextTransferId());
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
  work.wr_id = NextTransferId();
  work.send_flags = IBV_SEND_SIGNALED;
  queue_pair_->Post(&work);
  return window;
}

}  // namespace weft::verbs
