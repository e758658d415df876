#include "weft/libfabric/link.h"

#include <rdma/fabric.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/libfabric/callers.h"
#include "weft/libfabric/providers.h"
#include "weft/libfabric/region.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/host/limits.h"
#include "weft/transport/internal/host/retries.h"

namespace weft::libfabric {
namespace {

using backend::Transfer;

constexpr size_t kReceiveBytes = size_t{8} << 20;  // At most, by default.
constexpr int kDefaultTransfers = 256;
constexpr size_t kDefaultMaxTransfer = 1 << 20;
// Providers take about this many as they come up, and some crash without them.
constexpr int kDescriptors = 16;
// A provider may take several polls to find what its socket or NIC holds.
constexpr int kIdlePollsAtEnd = 4;
constexpr int kPollsAtEnd = 1024;

}  // namespace

absl::StatusOr<std::unique_ptr<Link>> Link::Open(
    Reactor& reactor, const Nics& nics, const backend::Meeting& meeting) {
  absl::Status status =
      internal::CheckFreeDescriptors("libfabric", kDescriptors);
  if (!status.ok()) return status;
  absl::StatusOr<Nics::Place> place = nics.PlaceFor(meeting);
  if (!place.ok()) return place.status();
  auto link = std::make_unique<Link>(reactor, nics, *std::move(place));
  if (status = link->Start(); !status.ok()) return status;
  return link;
}

Link::Link(Reactor& reactor, const Nics& nics, Nics::Place place)
    : reactor_(reactor), nics_(nics), place_(std::move(place)) {
  may_hold_ = true;
}

Link::~Link() {
  if (endpoint_ != nullptr) Close();
}

void Link::Close() {
  if (events_ != nullptr && !channel_->greeted() &&
      endpoint_->domain().provider().forgets_callers) {
    HangUpOnCallers(endpoint_->name());
    for (int polls = 0; polls < kIdlePollsAtEnd; ++polls) endpoint_->Poll();
  }
  reactor_.Remove(*this, endpoint_->fd());
  endpoint_->Close();
}

absl::Status Link::Start() {
  const Domain& domain = *place_.domain;
  const RdmaOptions& rdma = nics_.options().rdma;
  own_.provider = domain.layers();
  own_.nic = static_cast<uint8_t>(place_.port.value_or(Ticket::kNoNic));
  own_.message_size = EagerSize(domain.info(), domain.provider());
  const auto usual = static_cast<int>(kReceiveBytes / own_.message_size);
  own_.depth = static_cast<uint8_t>(
      std::clamp<int>(rdma.receive_depth.value_or(usual), Ticket::kMinDepth,
                      Ticket::kMaxDepth));
  const size_t depth = place_.port
                           ? std::bit_floor(static_cast<size_t>(
                                 rdma.send_depth.value_or(kDefaultTransfers)))
                           : 0;

  auto endpoint =
      Endpoint::Open(domain, own_.depth + Outbox::kCapacity + 2 * depth);
  if (!endpoint.ok()) return endpoint.status();
  endpoint_ = *std::move(endpoint);
  own_.name = endpoint_->name();
  if (place_.port) {
    own_.mtu = static_cast<uint16_t>(nics_.ports()[*place_.port].device.mtu);
    auto transfers = Transfers::Open(*endpoint_, *place_.port, depth);
    if (!transfers.ok()) return transfers.status();
    transfers_ = *std::move(transfers);
  }
  auto channel = Channel::Open(*endpoint_, own_);
  if (!channel.ok()) return channel.status();
  channel_ = *std::move(channel);
  // EFA gives its NIC no receives until a first poll. The peer's greeting would
  // be refused for ever meanwhile, and keep its endpoint from closing.
  due_ = endpoint_->Poll() > 0;
  return absl::OkStatus();
}

absl::Status Link::Join(const Ticket& peer, bool dialler,
                        backend::LinkEvents& events) {
  if (peer.provider != own_.provider) {
    return absl::UnavailableError(absl::StrFormat(
        "one side's provider is %s, and the other's %s",
        internal::Quote(own_.provider), internal::Quote(peer.provider)));
  }
  absl::Status status = endpoint_->SetPeer(peer.name);
  if (status.ok()) status = reactor_.Add(*this, endpoint_->fd());
  if (!status.ok()) return status;
  peer_ = peer;
  peer_name_ = endpoint_->PeerName();
  events_ = &events;
  // rdma_cm gives a connection the MTU of the side that makes it.
  channel_->SetPeer(
      peer, /*greets=*/own_.mtu == peer.mtu ? dialler : own_.mtu < peer.mtu);
  return absl::OkStatus();
}

// ---- Being driven ----

inline void Link::Collect() {
  bool news = channel_->Collect(*events_);
  const uint64_t held = channel_->bytes_held();
  news |= std::exchange(bytes_held_, held) != held;
  if (transfers_ != nullptr) {
    const uint64_t done = transfers_->Collect();
    news |= std::exchange(transfers_done_, done) != done;
  }
  if (news) events_->OnProgress();
}

int Link::Poll() {
  int events = endpoint_->Poll();
  if (events > 0) silent_ticks_ = 0;
  if (std::exchange(due_, false)) ++events;
  if (events > 0 || restless()) Collect();
  if (endpoint_->failure().ok()) [[likely]]
    return events;
  End();
  return events + 1;
}

void Link::End() {
  for (int polls = 0, idle = 0; polls < kPollsAtEnd && idle < kIdlePollsAtEnd;
       ++polls) {
    idle = endpoint_->Poll() > 0 ? 0 : idle + 1;
    Collect();
  }
  Close();
  std::exchange(events_, nullptr)->OnFailure(endpoint_->failure());
}

Reactor::Client::Rest Link::TryRest() {
  if (due_ || !endpoint_->failure().ok()) return Rest::kNotYet;
  if (endpoint_->fd() < 0) return Rest::kOnTimer;
  if (!endpoint_->TryWait()) return Rest::kNotYet;
  return restless() ? Rest::kOnTimer : Rest::kOnEvent;
}

// A provider may retry for ever, or connect again for ever. But a passive
// peer's silence cannot be its worker's.
void Link::Tick() {
  endpoint_->CheckEvents();
  if (place_.port && nics_.ports()[*place_.port].presence.Removed()) {
    endpoint_->Fail(absl::UnavailableError(place_.device + " was removed"));
  }
  if (!endpoint_->failure().ok()) return reactor_.Rouse(*this);
  const absl::Duration timeout = nics_.options().peer_timeout;
  if (!passive() || !channel_->greeted() ||
      timeout == absl::InfiniteDuration()) {
    return;
  }
  reactor_.Rouse(*this);
  if (!channel_->busy() && !transfers_->busy()) {
    silent_ticks_ = 0;
    channel_->Probe();
  }
  const absl::Duration tick = std::min(timeout / 4, absl::Seconds(2.5));
  if (silent_ticks_++ * tick >= timeout / 2) {
    endpoint_->Fail(absl::UnavailableError(
        absl::StrFormat("the peer's NIC has not answered for %s (on %s)",
                        absl::FormatDuration(timeout / 2), place_.device)));
  }
}

void Link::Sever(const absl::Status& cause) {
  if (events_ == nullptr) return;
  endpoint_->Fail(cause);
  reactor_.Rouse(*this);
}

// A probe's fate shows in a later call.
bool Link::SeemsDead() {
  if (!Posting()) return true;
  if (endpoint_->Poll() > 0) {
    silent_ticks_ = 0;
    Collect();
  }
  if (passive() && endpoint_->failure().ok()) channel_->Probe();
  return !endpoint_->failure().ok();
}

backend::LinkTraits Link::traits() const {
  if (transfers_ == nullptr) return {};
  const fi_info& info = place_.domain->info();
  const bool software = nics_.ports()[*place_.port].device.pci_path.empty();
  return {
      .max_transfers = transfers_->depth(),
      .max_transfer = std::min(
          nics_.options().rdma.max_transfer_size.value_or(kDefaultMaxTransfer),
          info.ep_attr->max_msg_size),
      .max_inline = Transfers::kMaxInline,
      .max_pieces =
          std::min({info.tx_attr->iov_limit, nics_.provider().max_pieces,
                    Transfers::kMaxPieces}),
      .port = place_.port,
      .afterlife =
          software ? internal::kSoftRoceAfterlife : absl::ZeroDuration()};
}

Description Link::Describe() const {
  return {.backend = {},
          .peer = peer_name_,
          .device = place_.device,
          .lanes = "rdm/" + own_.provider,
          .rdma = nics_.provider().rdma};
}

void Link::BecomeRail() {
  if (nics_.provider().acknowledges_early) {
    transfers_->ConfirmWritesBy(peer_.overflow);
  }
}

// ---- Bytes ----

std::span<std::byte> Link::Reserve() {
  return Posting() ? channel_->Reserve() : std::span<std::byte>();
}

void Link::Send(size_t staged, const backend::Loan& /*loan*/) {
  if (!Posting()) {
    bytes_held_ += staged;
    return;
  }
  channel_->Send(staged);
  // In software, it has most often gone by now.
  if (!nics_.provider().sends_at_once && endpoint_->Poll() > 0) {
    channel_->RetireSends();
    due_ = true;
  }
  const uint64_t before = std::exchange(bytes_held_, channel_->bytes_held());
  if (bytes_held_ < before) events_->OnProgress();
}

void Link::Stretch() {
  if (!Posting()) return;
  channel_->Stretch();
  due_ = true;
}

void Link::NoteEndOfSend() {
  if (nics_.provider().needs_receipts) channel_->AskWithNext();
}

bool Link::Delivered(uint64_t spare) {
  if (!Posting() || channel_->unfinished() > spare) return false;
  if (!nics_.provider().needs_receipts || channel_->unconfirmed() <= spare) {
    return true;
  }
  channel_->Ask();
  return false;
}

// ---- Transfers ----

absl::StatusOr<std::unique_ptr<backend::RemoteRegion>> Link::Import(
    std::string_view key, uint64_t skip) {
  const absl::StatusOr<std::vector<KeyEntry>> entries = DecodeKey(key);
  if (!entries.ok()) return entries.status();
  const auto entry = std::ranges::find(*entries, peer_.nic, &KeyEntry::nic);
  if (transfers_ == nullptr || entry == entries->end()) return nullptr;
  return std::make_unique<RemoteRegion>(
      Target{entry->start.address + skip, entry->start.key});
}

void Link::Write(std::span<const Transfer> chain, bool signal) {
  if (!Posting()) return;
  for (const Transfer& one : chain) {
    transfers_->Move(one, /*write=*/true);
  }
  if (signal) transfers_->Cover();
}

void Link::WriteSignalled(const Transfer& one) {
  if (!Posting()) return;
  transfers_->Move(one, /*write=*/true);
  transfers_->Cover();
}

void Link::WriteUnsignalled(const Transfer& one) {
  if (Posting()) transfers_->Move(one, /*write=*/true);
}

void Link::Read(std::span<const Transfer> chain) {
  if (!Posting()) return;
  for (const Transfer& one : chain) {
    transfers_->Move(one, /*write=*/false);
  }
}

void Link::MoveGathered(std::span<const Transfer> pieces,
                        std::span<const uint8_t> counts, bool write) {
  if (!Posting()) return;
  for (const uint8_t count : counts) {
    transfers_->MoveGathered(pieces.first(count), write);
    pieces = pieces.subspan(count);
  }
  transfers_->Cover();
}

void Link::Signal() {
  if (!Posting()) return;
  transfers_->Skip();
  due_ = true;
}

void Link::ReadBack(const backend::RemoteRegion& remote) {
  if (Posting()) {
    transfers_->ReadBack(static_cast<const RemoteRegion&>(remote).start);
  }
}

}  // namespace weft::libfabric
