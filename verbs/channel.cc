#include "weft/verbs/channel.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "weft/transport/link.h"
#include "weft/verbs/buffers.h"
#include "weft/verbs/completions.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/queue_pair.h"
#include "weft/verbs/region.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

// The channel's own memory, in small buffers.
constexpr size_t kStages = 7;
constexpr size_t kHeadersAt = kStages;
constexpr size_t kReceivesAt = kHeadersAt + 1;

constexpr size_t kHeaders = kSmallBuffer / Header::kSize;
static_assert(kHeaders >= kSendBudget + kGoodbyeBudget);
static_assert(kSmallBuffer - Header::kSize >= backend::Link::kMinReserve);

// A sender that has run out of stages or of queue has a completion to wait for.
constexpr int kSignalEvery = 4;
static_assert(kSignalEvery <= kStages && kSignalEvery <= kSendBudget);

constexpr size_t kForGoodbye = 1;
constexpr size_t kForCreditsAndGoodbye = 2;

// Below this, a copy costs less than waiting for the peer's device to answer.
constexpr size_t kMinLoan = 8 << 10;

bool IsLarge(const Buffer& buffer) { return buffer.size == kLargeBuffer; }

}  // namespace

absl::StatusOr<std::unique_ptr<Channel>> Channel::Create(QueuePair& queue_pair,
                                                         BufferPools& pools) {
  absl::StatusOr<Slab> own = Slab::Create(
      queue_pair.port().nic->pd(),
      (kReceivesAt + queue_pair.limits().receive_depth) * kSmallBuffer);
  if (!own.ok()) return own.status();
  return std::make_unique<Channel>(queue_pair, pools, *std::move(own));
}

Channel::Channel(QueuePair& queue_pair, BufferPools& pools, Slab own)
    : queue_pair_(queue_pair),
      pools_(pools),
      own_(std::move(own)),
      inline_size_(queue_pair.limits().inline_size),
      depth_(queue_pair.limits().receive_depth),
      owed_(depth_) {
  PostReceives();
}

void Channel::SetPeer(const Terms& peer) {
  peer_depth_ = peer.receive_depth;
  for (int i = 0; i < peer_depth_; ++i) credits_.Push(false);
}

Channel::~Channel() {
  Release(reserved_);
  OnSent(sequence_);
  while (!receives_.empty()) {
    const Buffer buffer = receives_.Pop();
    if (IsLarge(buffer)) pools_.receives.Give(buffer);
  }
}

bool Channel::CanSend(size_t credits_to_keep) const {
  return credits_.size() > credits_to_keep && sends_.size() < kSendBudget;
}

Buffer Channel::Stage(bool large) {
  if (large) {
    const Buffer buffer = pools_.sends.Take(large_stages_);
    if (buffer.data != nullptr) {
      ++large_stages_;
      return buffer;
    }
  }
  if (small_stages_ == kStages) return {};
  ++small_stages_;
  return own_.At(next_stage_, kSmallBuffer);
}

void Channel::Release(const Buffer& stage) {
  if (IsLarge(stage)) {
    pools_.sends.Give(stage);
    --large_stages_;
  } else if (stage.data != nullptr) {
    --small_stages_;
  }
}

std::span<std::byte> Channel::Reserve() {
  active_ = true;
  Release(std::exchange(reserved_, {}));
  if (CanSend(kForCreditsAndGoodbye)) reserved_ = Stage(credits_.front());
  blocked_ = reserved_.data == nullptr;
  if (blocked_) return {};
  return {reserved_.data + Header::kSize, reserved_.size - Header::kSize};
}

bool Channel::Unblocked() {
  if (!blocked_ || !CanSend(kForCreditsAndGoodbye)) return false;
  if (small_stages_ == kStages) return false;
  blocked_ = false;
  return true;
}

size_t Channel::Borrowable(size_t staged, const backend::Loan& loan) {
  if (loan.region == nullptr || !CanSend(kForCreditsAndGoodbye) ||
      !credits_.front()) {
    return 0;
  }
  const size_t size =
      std::min(loan.bytes.size(), kLargeBuffer - Header::kSize - staged);
  return size >= kMinLoan ? size : 0;
}

void Channel::Send(size_t staged, const backend::Loan& loan) {
  Sent sent = {std::exchange(reserved_, {}), !loan.bytes.empty()};
  // Posting a few receives at a time is cheaper than one by one.
  const Credits credits = owed_ >= depth_ / 4 ? PostReceives() : Credits{};
  Header{Header::Kind::kBytes, credits}.Store(sent.buffer.data);

  std::array<ibv_sge, kSendPieces> pieces;
  pieces[0] = sent.buffer.Piece(Header::kSize + staged);
  ibv_send_wr request = {};
  request.sg_list = pieces.data();
  request.num_sge = 1;
  if (sent.loan) {
    pieces[request.num_sge++] =
        static_cast<const Region*>(loan.region)
            ->Piece(queue_pair_.port().nic->index(), loan.bytes.data(),
                    loan.bytes.size());
    request.send_flags = IBV_SEND_SIGNALED;
  } else if (pieces[0].length <= inline_size_) {
    request.send_flags = IBV_SEND_INLINE;
    Post(request, {});
    Release(sent.buffer);
    return;
  }
  if (IsLarge(sent.buffer)) {
    request.send_flags = IBV_SEND_SIGNALED;  // Others may be waiting for it.
  } else if (++next_stage_ == kStages) {
    next_stage_ = 0;
  }
  Post(request, sent);
}

void Channel::SendHeader(Header::Kind kind, Credits credits) {
  Buffer buffer = own_.At(kHeadersAt, kSmallBuffer);
  buffer.data += sequence_ % kHeaders * Header::kSize;
  Header{kind, credits}.Store(buffer.data);
  ibv_sge piece = buffer.Piece(Header::kSize);
  ibv_send_wr request = {};
  request.sg_list = &piece;
  request.num_sge = 1;
  if (piece.length <= inline_size_) request.send_flags |= IBV_SEND_INLINE;
  if (kind == Header::Kind::kGoodbye) request.send_flags |= IBV_SEND_SIGNALED;
  Post(request, {});
}

void Channel::Post(ibv_send_wr& request, const Sent& sent) {
  if (++unsignalled_ == kSignalEvery) request.send_flags |= IBV_SEND_SIGNALED;
  if ((request.send_flags & IBV_SEND_SIGNALED) != 0) unsignalled_ = 0;
  request.opcode = IBV_WR_SEND;
  request.wr_id = queue_pair_.reservation().Id(Work::kSend, ++sequence_);
  credits_.Pop();
  sends_.Push(sent);
  queue_pair_.Post(&request);
}

size_t Channel::OnSent(uint16_t sequence) {
  const auto later = static_cast<uint16_t>(sequence_ - sequence);
  size_t loans = 0;
  while (sends_.size() > later) {
    const Sent sent = sends_.Pop();
    Release(sent.buffer);
    loans += sent.loan;
  }
  return loans;
}

Credits Channel::PostReceives() {
  Credits credits = {std::exchange(owed_, 0), 0};
  bool large = bulk_ > 0;
  std::array<ibv_recv_wr, 16> requests;
  std::array<ibv_sge, 16> pieces;
  for (size_t left = credits.count; left > 0;) {
    const size_t count = std::min(left, requests.size());
    for (size_t i = 0; i < count; ++i) {
      Buffer buffer;
      if (large) buffer = pools_.receives.Take(large_receives_);
      if (IsLarge(buffer)) {
        ++large_receives_;
        large = ++credits.large < UINT8_MAX;
      } else {
        large = false;
        buffer = own_.At(kReceivesAt + next_receive_, kSmallBuffer);
        if (++next_receive_ == depth_) next_receive_ = 0;
      }
      receives_.Push(buffer);
      pieces[i] = buffer.Piece(buffer.size);
      requests[i] = {queue_pair_.reservation().Id(Work::kReceive),
                     i + 1 < count ? &requests[i + 1] : nullptr, &pieces[i], 1};
    }
    queue_pair_.Post(requests.data());
    left -= count;
  }
  return credits;
}

Channel::Arrival Channel::OnReceived(uint32_t size,
                                     std::span<const std::byte>& bytes) {
  const Buffer buffer = receives_.Pop();
  ++owed_;
  if (IsLarge(buffer)) {
    pools_.receives.Give(buffer);
    --large_receives_;
  }
  const auto [kind, credits] = Header::Load(buffer.data);
  if (size < Header::kSize || kind > Header::Kind::kGoodbye ||
      credits.large > credits.count ||
      credits_.size() + credits.count > peer_depth_) [[unlikely]] {
    return Arrival::kMalformed;
  }
  if (kind == Header::Kind::kGoodbye) return Arrival::kGoodbye;
  for (int i = 0; i < credits.count; ++i) credits_.Push(i < credits.large);

  if (size > kSmallBuffer / 2) {
    bulk_ = size_t{4} * depth_;
  } else if (bulk_ > 0) {
    bulk_ = kind == Header::Kind::kIdle ? 0 : bulk_ - 1;
  }
  bytes = {buffer.data + Header::kSize, size - Header::kSize};
  return Arrival::kBytes;
}

void Channel::ReturnCredits() {
  if (owes_credits() && CanSend(kForGoodbye)) {
    SendHeader(Header::Kind::kBytes, PostReceives());
  }
}

void Channel::Tick() {
  if (!std::exchange(active_, false)) {
    Release(std::exchange(reserved_, {}));
    // A receive cannot be taken back, so the peer needs its large ones used up.
    size_t wasted = credits_.size();
    while (wasted > 0 && !credits_[wasted - 1]) --wasted;
    for (; wasted > 0 && CanSend(kForCreditsAndGoodbye); --wasted) {
      SendHeader(Header::Kind::kIdle, {});
    }
  }
  Probe();
}

void Channel::Probe() {
  // The sends in a full queue do as well.
  if (sends_.size() >= kSendBudget) return;
  unsignalled_ = 0;
  sends_.Push({});
  queue_pair_.PostEmpty(queue_pair_.reservation().Id(Work::kSend, ++sequence_));
}

void Channel::SayGoodbye() { SendHeader(Header::Kind::kGoodbye, {}); }

}  // namespace weft::verbs
