// How a LinkSet brings up the backend's link, on whichever ports answer, and
// makes that the first of several rails.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/internal/connection/link_set.h"
#include "weft/transport/internal/loop/context.h"

namespace weft::internal {
namespace {

// A link that is late may only lack the peer's progress. So it is given up only
// after the peer has answered this many times on the socket.
constexpr int kChecks = 10;
constexpr absl::Duration kLongestTrial = absl::Seconds(30);
// Where there are other ports to try, a pair gets this part of connect_timeout.
constexpr int kTrialsInTimeout = 8;
constexpr absl::Duration kLongestTrialOfPair = absl::Seconds(4);
constexpr int kMaxAttempts = 16;

constexpr uint8_t kNoPort = FabricTicket::kNoPort;

}  // namespace

// ---- Ports ----

void LinkSet::ListPorts() {
  const std::span<const backend::Port> ports = worker_.ports().ports();
  if (ports.empty()) return;
  const backend::Link& link = first_->link();
  const auto with_socket =
      std::ranges::find_if(ports, [&](const backend::Port& port) {
        return std::ranges::count(port.interfaces, link.Describe().device) > 0;
      });
  const size_t port = on_socket_ ? with_socket - ports.begin()
                                 : link.traits().port.value_or(kNoPort);
  first_port_ = port < ports.size() ? static_cast<uint8_t>(port) : kNoPort;
  // A lone port is not worth watching, unless it comes to have several rails.
  ports_told_ = ports.size() == 1 ? 1 : worker_.ports().Up();
  const int max_rails =
      worker_.context()->options.rdma.max_rails.value_or(kMaxRails);
  handshake_.SetPorts(PortList{{ports.begin(), ports.end()},
                               ports_told_,
                               static_cast<uint8_t>(max_rails),
                               first_port_}
                          .Encode());
}

absl::Status LinkSet::MeetPorts() {
  absl::StatusOr<PortList> theirs = PortList::Decode(handshake_.peer().ports);
  if (!theirs.ok()) return theirs.status();
  const std::span<const backend::Port> own = worker_.ports().ports();
  if (own.empty() || theirs->ports.empty() ||
      handshake_.own().backend != handshake_.peer().backend) {
    return absl::OkStatus();
  }
  plan_ = std::make_unique<RailPlan>(own, *std::move(theirs));
  plan_->SetOwnPorts(ports_told_);
  const PortList& peer = plan_->peer();
  if (first_port_ != kNoPort && peer.used != kNoPort) {
    ports_ = {first_port_, peer.used};
  } else if (own.size() == 1 && peer.ports.size() == 1) {
    ports_ = {0, 0};
  } else if (on_socket_ && handshake_.dialler()) {
    RailWish wish;
    const auto only = [](const backend::Port& port) {
      return backend::Devices{1} << port.device;
    };
    if (first_port_ != kNoPort) wish.own = only(own[first_port_]);
    if (peer.used != kNoPort) wish.peer = only(peer.ports[peer.used]);
    ports_ = plan_->Next({}, wish, Now(), /*urgent=*/true).pair;
    ports_named_ = ports_.has_value();
  }
  return absl::OkStatus();
}

std::optional<PortPair> LinkSet::ChosenPorts() const {
  if (!plan_ || !ports_ || chosen_ != (on_socket_ ? fabric_ : first_).get()) {
    return std::nullopt;
  }
  const size_t own = chosen_->link().traits().port.value_or(kNoPort);
  if (own >= plan_->own().size()) return std::nullopt;
  return PortPair{static_cast<uint8_t>(own), ports_->peer};
}

// ---- The fabric's link ----

void LinkSet::OfferFabric() {
  ++attempt_;
  absl::StatusOr<FabricTicket> ticket = StartFabric();
  ticket.ok() ? SayFabricTicket(*std::move(ticket))
              : OnFabricFailure(ticket.status());
}

absl::StatusOr<FabricTicket> LinkSet::StartFabric() {
  DropFabric();
  fabric_tried_ = true;
  Observer& observer = *this;
  fabric_ =
      std::make_unique<LinkSlot>(observer, worker_.engines(), Engines::kFabric);
  setup_ = std::make_unique<FabricSetup>(*worker_.engines().fabric(), *fabric_,
                                         observer, handshake_.dialler());
  const Hello& own = handshake_.own();
  const Hello& peer = handshake_.peer();
  backend::Meeting meeting = {
      .local = local_,
      .rdma = handshake_.both_have_rdma(),
      .relayed = own.local != peer.peer || own.peer != peer.local};
  if (ports_named_) meeting.port = ports_->own;
  return setup_->Prepare(meeting);
}

void LinkSet::SayFabricTicket(FabricTicket ticket) {
  if (ports_named_) {
    ticket.senders_port = ports_->own;
    ticket.receivers_port = ports_->peer;
    ticket.attempt = static_cast<uint8_t>(attempt_);
  }
  SayTicket(Offered::kFabric, ticket.Encode());
}

absl::Status LinkSet::OnFabricTicket(std::string_view payload) {
  const absl::StatusOr<FabricTicket> theirs = FabricTicket::Decode(payload);
  if (!theirs.ok()) return theirs.status();
  if (!handshake_.dialler() && theirs->attempt > attempt_) {
    attempt_ = theirs->attempt;
    ports_named_ = plan_ && theirs->receivers_port < plan_->own().size() &&
                   theirs->senders_port < plan_->peer().ports.size();
    if (ports_named_) ports_ = {theirs->receivers_port, theirs->senders_port};
    if (auto own = StartFabric(); !own.ok()) return own.status();
  }
  if (setup_ == nullptr || theirs->attempt != attempt_) return absl::OkStatus();
  auto answer = setup_->OnTicket(*theirs);
  if (answer.ok() && *answer) SayFabricTicket(std::move(**answer));
  if (handshake_.dialler()) StartTrial(*theirs);
  return answer.status();
}

void LinkSet::StartTrial(const FabricTicket& theirs) {
  if (handshake_.insisted()) {
    fabric_deadline_ = kNever;
  } else if (fabric_deadline_ == 0) {
    // The rest of the time is for falling back. Two invitations that could
    // connect directly have spent some of theirs on that.
    const bool second_try =
        handshake_.own().invitation != 0 && !theirs.invitation.empty();
    const absl::Duration share =
        absl::Nanoseconds(deadline_ - Now()) / (second_try ? 4 : 2);
    fabric_deadline_ = After(std::min(share, kLongestTrial));
  }
  Instant end = fabric_deadline_;
  if (plan_ && plan_->has_choice()) {
    const absl::Duration timeout = worker_.context()->options.connect_timeout;
    end = std::min(
        end, After(std::min(timeout / kTrialsInTimeout, kLongestTrialOfPair)));
  }
  if (end != kNever) worker_.timers().Start(*this, end);
}

void LinkSet::PumpFabric() {
  absl::Status status = setup_ ? setup_->Pump() : absl::OkStatus();
  if (fabric_->connected()) {
    Stop();
    setup_.reset();
  }
  if (chosen_ == nullptr) status.Update(fabric_->failure());
  // A link that fails because the peer has gone is no cause to fall back.
  if (!status.ok() && first_->failure().ok()) OnFabricFailure(status);
}

void LinkSet::Fire() {
  if (setup_ == nullptr || fabric_->connected() || session_.failed()) return;
  if (checks_++ < kChecks) return SayTicket(Offered::kNothing, {});
  worker_.Activate(*this);
  if (Now() >= fabric_deadline_) {
    return GiveUpFabric(
        absl::UnavailableError(
            "the two sides' ports did not reach each other in time"),
        /*tell_peer=*/true);
  }
  checks_ = 0;
  if (!TryOtherPorts() && fabric_deadline_ != kNever) {
    worker_.timers().Start(*this, fabric_deadline_);
  }
}

void LinkSet::DropFabric() {
  Stop();
  checks_ = 0;
  setup_.reset();
  fabric_.reset();
}

void LinkSet::OnFabricFailure(const absl::Status& cause) {
  const bool has_choice =
      plan_ && plan_->has_choice() && chosen_ == nullptr && ring_ == nullptr;
  if (has_choice && !handshake_.dialler()) {
    DropFabric();
    fabric_tried_ = false;
    return first_->Say(
        Decline(Offered::kPorts, cause.code()),
        static_cast<char>(attempt_) + std::string(cause.message()));
  }
  if (!has_choice || !TryOtherPorts()) GiveUpFabric(cause, /*tell_peer=*/true);
}

bool LinkSet::TryOtherPorts() {
  if (!plan_ || attempt_ + 1 >= kMaxAttempts) return false;
  if (ports_) plan_->NoteFailure(*ports_, Now());
  plan_->SetOwnPorts(worker_.ports().Up());
  const std::optional<PortPair> next =
      plan_->Next({}, {}, Now(), /*urgent=*/true).pair;
  if (!next || !plan_->Untried(*next)) return false;
  ports_ = next;
  ports_named_ = true;
  OfferFabric();
  return true;
}

void LinkSet::GiveUpFabric(const absl::Status& cause, bool tell_peer) {
  const absl::Status failure(
      absl::IsResourceExhausted(cause) ? cause.code()
                                       : absl::StatusCode::kUnavailable,
      absl::StrFormat("no %s link: %s", handshake_.own().backend,
                      cause.message()));
  if (handshake_.insisted() || chosen_ != nullptr || ring_ != nullptr) {
    return tell_peer ? Reject(failure) : session_.Fail(failure);
  }
  if (tell_peer) {
    first_->Say(Decline(Offered::kFabric, failure.code()),
                std::string(cause.message()));
  }
  DropFabric();
  fabric_tried_ = true;
  fallback_ = std::string(failure.message());
}

// ---- Rails ----

bool LinkSet::MayHaveRails() const {
  return ChosenPorts() && plan_->has_choice() && plan_->peer().max_rails > 1 &&
         worker_.context()->options.rdma.max_rails != 1;
}

void LinkSet::OpenRails(PortPair ports) {
  chosen_ = nullptr;
  rails_ = std::make_unique<RailSet>(
      RailSet::Setup{worker_, session_, revocations_, events_, *this,
                     on_socket_ ? first_.get() : nullptr, handshake_.dialler(),
                     ports_told_},
      std::move(*std::exchange(plan_, nullptr)),
      std::move(on_socket_ ? fabric_ : first_), ports);
  session_.AttachLink(*rails_);
  rails_->Start();
}

// The socket may cross the NIC that has failed. Only its orderly end shows that
// the peer has gone; otherwise it is for the rails to find out.
void LinkSet::PumpRails() {
  TakeFrames(first_.get());
  if (first_ != nullptr && !first_->failure().ok() &&
      !std::exchange(severed_, true)) {
    if (first_->link().ending() == backend::Link::Ending::kHungUp) {
      rails_->Sever(first_->failure());
    } else {
      rails_->SeemsDead();  // Which probes them.
    }
  }
  if (!rails_->severed()) session_.NoteAlive();
  rails_->Pump();
}

}  // namespace weft::internal
