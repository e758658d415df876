#include "weft/verbs/link.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/insight.h"
#include "weft/transport/internal/base/random.h"
#include "weft/transport/internal/host/retries.h"
#include "weft/transport/link.h"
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

constexpr size_t kDefaultMaxTransfer = 1 << 20;

// How long a destructor waits for the peer's device, not its CPU, to take the
// last sends. Only a peer that is lost, and not yet known to be, takes it all.
constexpr auto kLinger = std::chrono::milliseconds(50);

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
  auto queue_pair =
      QueuePair::Create(reactor_.completions(), reactor_.lease(), port,
                        reactor_.nics().options().rdma, *this);
  if (!queue_pair.ok()) return queue_pair.status();
  queue_pair_ = *std::move(queue_pair);
  device_ = port.nic;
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
  peer_ = peer;
  queue_pair_->set_peer_word(peer.word);
  channel_->SetPeer(peer);
}

void Link::Connected() {
  if (!connecting()) return;
  state_ = State::kOpen;
  transfer_id_ = queue_pair_->reservation().Id(Work::kTransfer);
  has_relaxed_keys_ = queue_pair_->limits().min_relaxed_region != SIZE_MAX;
  extended_ = queue_pair_->extended();
  if (extended_ != nullptr) extended_->wr_id = transfer_id_;
  ChoosePosting();
  events_->OnConnected();
}

void Link::Sever(const absl::Status& cause) {
  if (connecting() || open()) severed_ = true;
  Break(cause);
}

void Link::Break(absl::Status cause) {
  extended_ = nullptr;
  ChoosePosting();
  if (state_ == State::kLeaving) state_ = State::kDead;
  if (!connecting() && !open()) return;
  failure_ = std::move(cause);
  state_ = open() ? State::kBroken : State::kNeverOpened;
  reactor_.Schedule(*this);
}

void Link::HangUp(bool always) {
  if (open() && (always || rail_ || !channel_->all_sent())) {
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
  if (queue_pair_ != nullptr && !failure_.ok()) {
    reactor_.Retire(std::move(queue_pair_));
  }
  queue_pair_.reset();
}

void Link::CheckDevice() {
  if (queue_pair_ == nullptr || events_ == nullptr) return;
  if (const Port& port = queue_pair_->port(); port.nic->failed()) {
    Break(port.CheckUp());
  }
}

void Link::Tick() {
  CheckDevice();  // It may have joined since the device failed.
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
  channel_->ServeParking(posted() != transfers_done_);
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
  events_->OnFailure(ExplainFailure());
}

absl::Status Link::ExplainFailure() const {
  if (queue_pair_ == nullptr) return failure_;
  if (severed_ && !absl::IsPermissionDenied(failure_)) return failure_;
  const Port& port = queue_pair_->port();
  if (absl::IsUnavailable(failure_) && ending_ == Ending::kLost) {
    // While an interface is going down, Soft-RoCE waits for that to end, and
    // then gives the state from before.
    absl::Status up = port.CheckUp();
    if (up.ok() && port.nic->limits().software) up = port.CheckUp();
    if (absl::IsUnavailable(up)) return up;
  }
  return {failure_.code(),
          absl::StrCat(failure_.message(), " (on ", port.name(), ")")};
}

void Link::OnPostFailed(int error) { Break(Cannot("post work", error)); }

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

void Link::OnLanded() {
  // A get may have overtaken a confirmation that had to wait.
  if (confirmations_->landed() <= transfers_done_) return;
  transfers_done_ = confirmations_->landed();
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
      ending_ = Ending::kHungUp;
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
          .max_granted = limits.windows_drain ? SIZE_MAX : kMaxPinnedForGrant,
          .port = queue_pair_->port().place,
          .afterlife = limits.software ? internal::kSoftRoceAfterlife
                                       : absl::ZeroDuration()};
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

}  // namespace weft::verbs
