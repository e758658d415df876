#include "weft/transport/internal/connection/link_set.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/internal/base/random.h"
#include "weft/transport/internal/host/sharing.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/internal/loop/meters.h"

namespace weft::internal {
namespace {

// How soon a peer that has answered a check on the socket is asked again.
constexpr absl::Duration kTimeBetweenChecks = absl::Milliseconds(20);

Hello OwnHello(const Context& context, bool dialler, uint64_t invitation) {
  const bool rdma = context.fabric != nullptr && context.fabric->has_rdma();
  return {.incarnation = context.incarnation,
          .connection = dialler ? RandomId() : 0,
          .invitation = invitation,
          .window = context.options.window,
          .max_message_size = context.options.max_message_size,
          .features = (rdma ? uint64_t{Hello::kRdma} : 0) |
                      (context.insists() ? uint64_t{Hello::kInsists} : 0) |
                      (context.prefers() ? uint64_t{Hello::kPrefers} : 0),
          .domain = context.sharing ? context.sharing->domain() : 0,
          .backend = context.backend};
}

}  // namespace

LinkSet::LinkSet(WorkerState& worker, Session& session,
                 Revocations& revocations, backend::LinkEvents& events,
                 bool dialler, uint64_t invitation)
    : worker_(worker),
      session_(session),
      revocations_(revocations),
      events_(events),
      handshake_(dialler, OwnHello(*worker.context(), dialler, invitation)),
      deadline_(After(worker.context()->options.connect_timeout)) {}

void LinkSet::Dial(Destination destination) {
  worker_.Add(*this);
  on_socket_ = worker_.engines().front_kind() == Engines::kSockets;
  dialler_ = std::make_unique<Dialler>(worker_, static_cast<Observer&>(*this),
                                       std::move(destination));
  PumpDialler();
}

void LinkSet::Adopt(Engines::Kind kind, LinkFactory make_link) {
  worker_.Add(*this);
  on_socket_ = kind == Engines::kSockets;
  first_ = std::make_unique<LinkSlot>(static_cast<Observer&>(*this),
                                      worker_.engines(), kind);
  const absl::Status status = first_->Hold(make_link(*first_));
  if (!status.ok()) session_.Fail(status);
}

// The socket goes last, so that the peer hears of the end after the last bytes.
void LinkSet::Cut() {
  Leave();
  Stop();
  last_rails_ = Rails();
  for (Rail& rail : last_rails_) rail.state = Rail::State::kDown;
  own_port_ = nullptr;
  chosen_ = nullptr;
  rails_.reset();
  dialler_.reset();
  ring_.reset();
  setup_.reset();
  fabric_.reset();
  first_.reset();
}

bool LinkSet::SeemsDead() {
  if (rails_ != nullptr && (first_ == nullptr || !first_->failure().ok())) {
    return rails_->SeemsDead();
  }
  return first_->link().SeemsDead();
}

std::vector<Rail> LinkSet::Rails() const {
  if (rails_ != nullptr) return rails_->rails();
  if (own_port_ == nullptr) return last_rails_;
  return {{.local = own_port_->name,
           .remote = peer_port_,
           .bytes = session_.rail_bytes()}};
}

void LinkSet::OnActivity() {
  worker_.Activate(*this);
  // It is most likely a wake-up, which need not wait for the pump.
  if (ring_ != nullptr && ring_->holds_link()) {
    static_cast<RingLink&>(ring_->link()).Wake();
  }
}

void LinkSet::WakePeer() {
  if (carrier().flushed()) carrier().Say({FrameType::kWake});
}

void LinkSet::Pump() {
  if (rails_ != nullptr) return PumpRails();
  if (dialling() && !session_.failed()) PumpDialler();
  if (first_ == nullptr) return;
  if (!session_.failed()) Greet();
  for (const auto* slot : {&first_, &fabric_, &ring_}) TakeFrames(slot->get());
  if (rails_ != nullptr) return PumpRails();
  if (fabric_ != nullptr && !session_.failed()) PumpFabric();
  if (dialler_ != nullptr && Redial()) return;
  WatchForLoss();
  if (session_.failed() || open()) return;
  if (awaits_admission()) {
    session_.Activate();
  } else if (handshake_.dialler() && handshake_.greeted()) {
    Choose();
  }
}

void LinkSet::PumpDialler() {
  absl::StatusOr<std::unique_ptr<LinkSlot>> answered = dialler_->Pump();
  if (!answered.ok()) return session_.Fail(answered.status());
  first_ = *std::move(answered);
}

// What has answered at one address may not be the peer, or may hang up.
bool LinkSet::Redial() {
  if (session_.failed() || !absl::IsUnavailable(first_->failure()) ||
      !dialler_->TryOthers(first_->failure())) {
    return false;
  }
  first_.reset();
  introduced_ = false;
  handshake_.Restart();
  worker_.Activate(*this);
  return true;
}

void LinkSet::Greet() {
  if (!first_->connected()) return;
  if (!std::exchange(introduced_, true)) {
    const backend::LinkEnds ends = first_->link().ends();
    local_ = ends.local;
    if (on_socket_) handshake_.SetEnds(local_.ToString(), ends.peer.ToString());
    ListPorts();
  }
  if (const std::optional<std::string> hello = handshake_.TakeHello()) {
    first_->Say({FrameType::kHello, 0, 0, kHelloMagic}, *hello);
  }
}

// No frame destroys the slot that it came on.
void LinkSet::TakeFrames(LinkSlot* slot) {
  if (slot == nullptr || slot->handed_over()) return;
  slot->Flush();
  while (!session_.failed() && !slot->handed_over()) {
    const std::optional<LinkSlot::Received> received = slot->Take();
    if (!received) return;
    OnFrame(*slot, received->frame, received->payload);
  }
}

void LinkSet::OnFrame(LinkSlot& slot, const Frame& frame,
                      std::string_view payload) {
  if (frame.type == FrameType::kReject) {
    return session_.Fail(PeersReason(frame, payload));
  }
  if (frame.type == FrameType::kRevoked && handshake_.greeted()) {
    return revocations_.OnAnnounced(frame, payload);
  }
  if (on_socket_ && handshake_.greeted()) {
    if (frame.type == FrameType::kWake) return;
    if (frame.type == FrameType::kRail && rails_ != nullptr) {
      return rails_->OnSocketFrame(frame, payload);
    }
    if (&slot == first_.get() && frame.type == FrameType::kDecline) {
      return OnDecline(frame, payload);
    }
    if (&slot == first_.get() && frame.type == FrameType::kTicket) {
      return OnTicket(static_cast<Offered>(frame.detail), payload);
    }
  }
  if (const auto failure = handshake_.OnFrame(frame, payload)) {
    return failure->tell_peer ? Reject(failure->cause)
                              : session_.Fail(failure->cause);
  }
  if (frame.type == FrameType::kHello) return OnGreeted();

  // The dialler's last frame chooses the link, and the answer comes on it.
  LinkSlot& best = ring_ ? *ring_ : carrier();
  chosen_ = &slot;
  if (!handshake_.dialler()) with_rails_ = frame.detail != 0;
  if (&slot != &best || (with_rails_ && !ChosenPorts()) ||
      (on_socket_ && handshake_.insisted() && fabric_ == nullptr)) {
    return session_.Fail(absl::UnavailableError(
        "protocol error: the peer chose the wrong link"));
  }
  if (handshake_.dialler()) Open();
}

void LinkSet::OnGreeted() {
  dialler_.reset();
  const absl::Status common =
      on_socket_ ? handshake_.CommonBackend() : absl::OkStatus();
  if (!common.ok() && handshake_.insisted()) {
    return Reject(absl::UnavailableError(absl::StrFormat(
        "%s; a side that names its backend, or sets require_rdma, takes no "
        "other",
        common.message())));
  }
  Greet();
  if (const absl::Status status = MeetPorts(); !status.ok()) {
    return Reject(status);
  }
  const bool possible = on_socket_ && worker_.engines().fabric() != nullptr;
  if (possible && !common.ok()) fallback_ = std::string(common.message());
  fabric_tried_ = !possible || !common.ok();
  if (!fabric_tried_ && handshake_.dialler()) OfferFabric();
}

void LinkSet::SayTicket(Offered offered, std::string_view payload) {
  first_->Say({FrameType::kTicket, static_cast<uint8_t>(offered)}, payload);
}

void LinkSet::OnTicket(Offered offered, std::string_view payload) {
  // It may have crossed this side's kDecline, and its choice.
  if (chosen_ != nullptr || open()) return;
  if (offered == Offered::kFabric) {
    if (fabric_tried_ && fabric_ == nullptr) return;
    const absl::Status status = OnFabricTicket(payload);
    if (!status.ok()) OnFabricFailure(status);
  } else if (offered == Offered::kRing && handshake_.dialler()) {
    ring_taken_ = ring_ != nullptr;
  } else if (offered == Offered::kRing && StartRing(payload)) {
    SayTicket(Offered::kRing, {});
  } else {
    first_->Say(Decline(offered, absl::StatusCode::kUnavailable));
  }
}

void LinkSet::OnDecline(const Frame& frame, std::string_view payload) {
  const auto offered = static_cast<Offered>(frame.detail);
  if (offered == Offered::kNothing && setup_ != nullptr) {
    worker_.timers().Start(*this, After(kTimeBetweenChecks));
  }
  if (offered == Offered::kRing && chosen_ == nullptr) ring_.reset();
  if (offered == Offered::kPorts && handshake_.dialler() &&
      fabric_ != nullptr && !payload.empty() && payload[0] == attempt_) {
    OnFabricFailure(PeersReason(frame, payload.substr(1)));
  }
  if (offered == Offered::kFabric && (fabric_ != nullptr || !fabric_tried_)) {
    GiveUpFabric(PeersReason(frame, payload), /*tell_peer=*/false);
  }
}

// ---- The choice ----

bool LinkSet::StartRing(std::optional<std::string_view> name) {
  if (std::exchange(ring_tried_, true) || !handshake_.shares_memory()) {
    return false;
  }
  auto slot = std::make_unique<LinkSlot>(static_cast<Observer&>(*this),
                                         worker_.engines(), Engines::kRings);
  Rings& rings = *worker_.engines().rings();
  std::unique_ptr<backend::Link> link =
      name ? rings.Attach(*name, *slot) : rings.Create(*slot);
  if (link == nullptr || !slot->Hold(std::move(link)).ok()) return false;
  ring_ = std::move(slot);
  ring_->OnConnected();
  carrier().ExpectWakeUps();
  return true;
}

// The dialler's part.
void LinkSet::Choose() {
  if (setup_ != nullptr || chosen_ != nullptr) return;
  if (on_socket_ && !ring_tried_ && !carrier().link().Describe().rdma &&
      StartRing(std::nullopt)) {
    SayTicket(Offered::kRing, static_cast<RingLink&>(ring_->link()).name());
  }
  if (ring_ != nullptr && !ring_taken_) return;
  chosen_ = ring_ ? ring_.get() : &carrier();
  revocations_.Open(chosen_->link(),
                    [this](const Frame& frame, std::string_view payload) {
                      chosen_->Say(frame, payload);
                    });
  with_rails_ = MayHaveRails();
  Frame ready = handshake_.TakeLast();
  ready.detail = with_rails_ ? 1 : 0;
  chosen_->Say(ready);
}

void LinkSet::WatchForLoss() {
  // What the peer sent before it went, its welcome too, may still be unread.
  const bool may_hold_bytes = open() || (chosen_ && handshake_.dialler());
  for (const LinkSlot* slot : {ring_.get(), fabric_.get(), first_.get()}) {
    if (slot == nullptr || slot->failure().ok() || slot->handed_over())
      continue;
    if (!may_hold_bytes || slot == chosen_) {
      // The socket knows the better reason, if it knows one.
      return session_.Fail(first_->failure().ok() ? slot->failure()
                                                  : first_->failure());
    }
    if (!std::exchange(severed_, true)) chosen_->link().Sever(slot->failure());
  }
}

// ---- The end of the opening ----

void LinkSet::Admit() {
  Open();
  revocations_.Open(session_.link(),
                    [this](const Frame& frame, std::string_view payload) {
                      session_.writer().AddControl(frame, payload);
                    });
  session_.writer().AddControl(handshake_.TakeLast());
  session_.writer().Flush();
}

void LinkSet::Open() {
  setup_.reset();
  session_.set_description(Describe());
  if (!fallback_.empty()) {
    session_.counters().fallbacks = 1;
    worker_.meters().CountFallback(Fallback::kConnection);
    session_.context()->Log(
        absl::LogSeverity::kWarning,
        absl::StrFormat("%s is served without %s, as %s", session_.Name(),
                        handshake_.own().backend, fallback_));
  }
  if (fabric_ != nullptr) first_->Rest();
  const std::optional<PortPair> ports = ChosenPorts();
  handshake_.ForgetPorts();
  if (with_rails_) return OpenRails(*ports);
  if (ports) {
    own_port_ = &plan_->own()[ports->own];
    peer_port_ = plan_->peer().ports[ports->peer].name;
    session_.CountOnRail(worker_.meters().Rail(own_port_->name, peer_port_));
  }
  plan_.reset();
  session_.AttachLink(chosen_->link());
  chosen_->HandOver(events_);
}

Description LinkSet::Describe() const {
  Description description = carrier().link().Describe();
  description.backend =
      on_socket_ && fabric_ == nullptr ? "tcp" : handshake_.own().backend;
  if (on_socket_) description.peer = handshake_.own().peer;
  if (ring_ != nullptr) description.lanes.insert(0, "shm+");
  description.fallback = fallback_;
  return description;
}

// The session tells the peer, and gives it a moment to hear.
void LinkSet::Reject(const absl::Status& cause) {
  if (open() || !first_->flushed()) return session_.Fail(cause);
  session_.Reject(cause);
  session_.AttachLink(first_->link());
  first_->HandOver(events_);
}

std::string LinkSet::Awaited() const {
  if (dialling() && dialler_->resolving()) {
    return "the name server has not answered";
  }
  if (dialling() && on_socket_) {
    return "is the host up, and the port open in its firewall?";
  }
  if (setup_ != nullptr) {
    return absl::StrFormat(
        "the peer answered on the socket, but no %s link came up; can the two "
        "sides' ports reach each other?",
        handshake_.own().backend);
  }
  return absl::StrFormat(
      "is the peer accepting, and its worker progressing?%s",
      handshake_.greeted() ? "" : " It may also be an older Weft");
}

}  // namespace weft::internal
