#include "weft/verbs/channel.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/base/codec.h"
#include "weft/transport/link.h"
#include "weft/verbs/buffers.h"
#include "weft/verbs/completions.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/parking.h"
#include "weft/verbs/queue_pair.h"
#include "weft/verbs/region.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

// The channel's own memory, in small buffers.
constexpr size_t kStages = 7;
constexpr size_t kHeadersAt = kStages;
constexpr size_t kReceivesAt = kHeadersAt + 1;

constexpr size_t kHeaders = kSmallBuffer / Header::kMaxSize;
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
  if (parking_ && !parking_->fetched()) --credits_to_keep;  // The goodbye's.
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
  if (!parking_) [[likely]] {
    return ReserveStage();
  }
  const std::span<std::byte> room = parking_->Reserve();
  blocked_ = room.empty();
  return room;
}

std::span<std::byte> Channel::ReserveStage() {
  Release(std::exchange(reserved_, {}));
  if (CanSend(kForCreditsAndGoodbye)) reserved_ = Stage(credits_.front());
  blocked_ = reserved_.data == nullptr;
  if (blocked_) return {};
  stretched_ = false;
  return {reserved_.data + Header::kSize, reserved_.size - Header::kSize};
}

bool Channel::Unblocked() {
  if (!blocked_ || parking_ || !CanSend(kForCreditsAndGoodbye)) return false;
  if (small_stages_ == kStages) return false;
  blocked_ = false;
  return true;
}

size_t Channel::Borrowable(size_t staged, const backend::Loan& loan) {
  if (loan.region == nullptr || parking_ || !CanSend(kForCreditsAndGoodbye) ||
      !credits_.front() ||
      !static_cast<const Region*>(loan.region)->IsOn(*queue_pair_.port().nic)) {
    return 0;
  }
  const size_t size =
      std::min(loan.bytes.size(), kLargeBuffer - Header::kSize - staged);
  return size >= kMinLoan ? size : 0;
}

void Channel::Send(size_t staged, const backend::Loan& loan) {
  parking_ ? parking_->Append(staged) : SendStage(staged, loan);
}

void Channel::SendStage(size_t staged, const backend::Loan& loan) {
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
                    loan.bytes.size(), /*relaxed=*/true);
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

void Channel::SendHeader(Header::Kind kind, Credits credits,
                         std::string_view rest) {
  Buffer buffer = own_.At(kHeadersAt, kSmallBuffer);
  buffer.data += sequence_ % kHeaders * Header::kMaxSize;
  Header{kind, credits}.Store(buffer.data);
  rest.copy(reinterpret_cast<char*>(buffer.data + Header::kSize), rest.size());
  ibv_sge piece = buffer.Piece(Header::kSize + rest.size());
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
  probed_ = false;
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
  if (size < Header::kSize || kind > Header::Kind::kFetched ||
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
  if (kind < Header::Kind::kParked) [[likely]] {
    return Arrival::kBytes;
  }
  return OnParkingHeader(kind, std::exchange(bytes, {}));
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
    for (; wasted > 0 && !parking_ && CanSend(kForCreditsAndGoodbye);
         --wasted) {
      SendHeader(Header::Kind::kIdle, {});
    }
  }
}

bool Channel::Probe() {
  if (sends_.size() >= kSendBudget) return false;
  unsignalled_ = 0;
  probed_ = true;
  sends_.Push({});
  queue_pair_.PostProbe(queue_pair_.reservation().Id(Work::kSend, ++sequence_));
  return true;
}

void Channel::SayGoodbye() {
  if (!credits_.empty()) SendHeader(Header::Kind::kGoodbye, {});
}

bool Channel::Delivered() {
  // On iWARP a send is complete when it has left.
  if (queue_pair_.limits().iwarp ? !probed_ : unsignalled_ > 0) Probe();
  return all_sent() && !parking_;
}

// ---- Parking ----

std::optional<size_t> Channel::StartParking() {
  // With credits, it is the network that is slow, and not the peer.
  if (!stretched_ || parking_ || credits_.size() > kForCreditsAndGoodbye ||
      !CanSend(0)) {
    return std::nullopt;
  }
  stretched_ = false;
  std::optional<Parking> parking = Parking::Create(*queue_pair_.port().nic);
  if (!parking) return 0;
  SendHeader(Header::Kind::kParked, {},
             internal::Encoder()
                 .Add<uint64_t>(parking->address())
                 .Add<uint32_t>(parking->rkey())
                 .bytes());
  parking_ = std::move(parking);
  return parking_->capacity();
}

void Channel::ServeParking(bool unfinished) {
  if (!parking_) return;
  if (parking_->fetched()) {
    publication_.reset();
    while (!parking_->held().empty()) {
      const std::span<std::byte> stage = ReserveStage();
      if (stage.empty()) return;
      const size_t size = std::min(stage.size(), parking_->held().size());
      std::copy_n(parking_->held().data(), size, stage.data());
      parking_->NoteSent(size);
      SendStage(size, {});
    }
    return parking_.reset();
  }
  if (publication_ && IsSent(publication_->sequence)) {
    parking_->Publish(std::exchange(publication_, std::nullopt)->size);
  }
  if (publication_ || parking_->published()) return;
  // The peer's reads would overtake a write that is still in this send queue.
  if (!unfinished) return parking_->Publish(parking_->filled());
  if (Probe()) publication_ = {sequence_, parking_->filled()};
}

void Channel::ServeFetch(
    absl::FunctionRef<void(std::span<const std::byte>)> deliver) {
  if (!fetch_ || (fetching_ && !IsSent(*fetching_))) return;
  if (std::exchange(fetching_, std::nullopt)) {
    if (const auto bytes = fetch_->OnDone(); !bytes.empty()) deliver(bytes);
  }
  if (fetch_->done()) {
    if (!CanSend(kForGoodbye)) return;
    SendHeader(Header::Kind::kFetched, PostReceives(),
               internal::Encoder().Add<uint32_t>(fetch_->fetched()).bytes());
    return fetch_.reset();
  }
  if (sends_.size() >= kSendBudget) return;
  ibv_sge piece;
  ibv_send_wr request = {};
  fetch_->Next(request, piece);
  request.sg_list = &piece;
  request.num_sge = 1;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr_id = queue_pair_.reservation().Id(Work::kSend, ++sequence_);
  fetching_ = sequence_;
  unsignalled_ = 0;
  sends_.Push({});
  queue_pair_.Post(&request);
}

Channel::Arrival Channel::OnParkingHeader(Header::Kind kind,
                                          std::span<const std::byte> rest) {
  internal::Decoder in(
      {reinterpret_cast<const char*>(rest.data()), rest.size()});
  if (kind == Header::Kind::kFetched) {
    const auto size = in.Read<uint32_t>();
    return in.ok() && parking_ && parking_->OnFetched(size)
               ? Arrival::kBytes
               : Arrival::kMalformed;
  }
  const auto address = in.Read<uint64_t>();
  const auto rkey = in.Read<uint32_t>();
  if (!in.ok() || fetch_) return Arrival::kMalformed;
  fetch_.emplace(*queue_pair_.port().nic, address, rkey);
  return Arrival::kBytes;
}

}  // namespace weft::verbs
