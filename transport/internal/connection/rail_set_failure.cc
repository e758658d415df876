// How a RailSet loses rails, and how it ends.

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/connection/rail_set.h"
#include "weft/transport/internal/loop/context.h"

namespace weft::internal {
namespace {

// Longer than InfiniBand's subnet managers and Linux's RoCE give a packet.
constexpr absl::Duration kPacketLifetime = absl::Milliseconds(1100);
constexpr absl::Duration kLongestSearch = absl::Seconds(30);
// For how long, and how often, a reset with no known cause has the ports
// checked.
constexpr absl::Duration kDoubt = absl::Seconds(1);
constexpr absl::Duration kLookEvery = absl::Milliseconds(20);

}  // namespace

// An ack timeout is at least two lifetimes, and the user may know the fabric.
absl::Duration RailSet::PacketLifetime() const {
  const auto& stated = setup_.session.context()->options.rdma.ack_timeout;
  return stated ? std::min(8 * *stated, kPacketLifetime) : kPacketLifetime;
}

int RailSet::Steps(double part) const {
  const absl::Duration timeout = setup_.session.context()->options.peer_timeout;
  return static_cast<int>(std::min(timeout * part, kLongestSearch) / kStep);
}

void RailSet::Fail(const absl::Status& cause) {
  if (!std::exchange(failed_, true)) setup_.events.OnFailure(cause);
}

void RailSet::Sever(const absl::Status& cause) {
  severed_.Update(cause);
  for (const auto& rail : rails_) {
    StopRail(*rail, std::string(cause.message()), /*lost=*/false);
  }
  Activate();
}

bool RailSet::SeemsDead() {
  bool dead = true;
  for (const auto& rail : rails_) {
    if (rail->up()) dead &= rail->link().SeemsDead();
  }
  return dead;
}

void RailSet::StopStalled() {
  const auto is_idle = [](auto& rail) {
    return rail->up() && rail->queue.empty();
  };
  if (std::ranges::none_of(rails_, is_idle)) return;
  for (const auto& rail : rails_) {
    if (!rail->up() || is_idle(rail)) continue;
    StopRail(*rail, "it stalled while a buffer was wanted back", /*lost=*/true);
  }
}

void RailSet::PumpPorts() {
  if (std::ranges::any_of(rails_, &RailState::in_doubt) &&
      Now() >= next_look_) {
    next_look_ = After(kLookEvery);
    setup_.worker.ports().Forget();
  }
  const PortSet up = setup_.worker.ports().Up();
  plan_.SetOwnPorts(up);
  // With no other way, a link's own retries may yet outlast a flap.
  const bool has_way =
      has_socket() || std::ranges::any_of(rails_, [this](const auto& rail) {
        return rail->up() && plan_.own_up(rail->ports) &&
               plan_.peer_up(rail->ports);
      });
  for (const auto& rail : rails_) {
    if (!has_way && rail->up()) continue;
    if (!plan_.own_up(rail->ports)) {
      StopRail(*rail, plan_.own()[rail->ports.own].name + " is down", true);
    } else if (!plan_.peer_up(rail->ports)) {
      StopRail(
          *rail,
          absl::StrCat("the peer's ",
                       absl::CEscape(plan_.peer().ports[rail->ports.peer].name),
                       " is down"),
          /*lost=*/true);
    }
  }
  // Only now, as Soft-RoCE holds a packet for a dead port for seconds. The peer
  // then destroys its links while this side does.
  if (std::exchange(told_, up) != up) {
    SayAtOnce(RailFrame::kPorts, ++ports_told_ << 32 | up);
  }
}

// On a rail, it waits behind the writes that are posted there.
void RailSet::SayAtOnce(RailFrame kind, uint64_t value,
                        std::string_view payload) {
  Say(kind, value, payload);
  if (has_socket()) {
    setup_.socket->Say(FrameOf(kind, value),
                       payload.substr(0, Frame::kMaxWhole));
  }
}

void RailSet::PumpRail(RailState& rail) {
  if (rail.phase == Phase::kConnecting) PumpConnecting(rail);
  if (rail.phase == Phase::kUp && !rail.up()) OnLinkFailure(rail);
  if (rail.phase == Phase::kStopping &&
      (!rail.slot->connected() || !rail.slot->failure().ok())) {
    DestroyLink(rail);
  }
  if (rail.phase == Phase::kStopped) Settle(rail);
}

void RailSet::OnLinkFailure(RailState& rail) {
  const Ending ending = rail.link().ending();
  if (ending == Ending::kHungUp) return Sever(rail.slot->failure());
  rail.reset = ending == Ending::kReset;
  StopRail(rail, std::string(rail.slot->failure().message()), !rail.reset);
}

void RailSet::StopRail(RailState& rail, std::string cause, bool lost) {
  if (rail.phase > Phase::kUp) return;
  rail.phase = Phase::kStopping;
  rail.setup.reset();
  rail.lost = lost;
  rail.cause = std::move(cause);
  if (rail.record != nullptr) {
    rail.record->state = Rail::State::kDown;
    // Making a link holds up both workers, so the fail-over comes first.
    grow_after_ = After(PacketLifetime() / 5);
    last_cause_ = absl::StrCat(NameOf(rail), " failed: ", rail.cause);
  }
  if (!rail.slot->holds_link() || !rail.slot->failure().ok()) return;
  rail.link().Sever(absl::UnavailableError(rail.cause));
}

void RailSet::DestroyLink(RailState& rail) {
  if (rail.record != nullptr) {
    transfers_.Collect(rail);
    // Another rail would be refused too.
    if (absl::IsPermissionDenied(rail.slot->failure())) {
      Refresh();
      Fail(rail.slot->failure());
    }
  } else if (HearGreeting(rail).ok() && rail.heard_greeting) {
    rail.slot->HandOver(rail);  // The peer may have had it up, and sent on it.
  }
  rail.phase = Phase::kStopped;
  rail.deadline = After(std::max(PacketLifetime(), rail.afterlife));
  rail.doubt_until = After(kDoubt);
  windows_.OnStopped(rail);
  bytes_.OnStopped(rail);
  rail.slot.reset();
  transfers_.OnStopped(rail);
  if (!severed_.ok() || failed_) return;

  plan_.NoteFailure(rail.ports, Now());
  bytes_.Pump(rails_);
  const std::string word =
      (rail.lost ? "\1" : std::string(1, '\0')) + rail.cause;
  if (rail.record != nullptr) {
    return SayAtOnce(RailFrame::kStopped, rail.serial, word);
  }
  // This must not overtake the ticket.
  Say(RailFrame::kStopped, rail.serial, word);
  setup_.session.context()->Log(
      absl::LogSeverity::kInfo,
      absl::StrCat(setup_.session.Name(), ": ", NameOf(rail),
                   " did not come up: ", rail.cause));
}

void RailSet::OnStopped(uint64_t serial, std::string_view payload) {
  RailState* const rail = FindRail(rails_, serial);
  if (rail == nullptr || payload.empty()) return;
  rail->peer_lost = payload[0] != 0;
  const std::string cause = "the peer says: " + Quote(payload.substr(1));
  if (rail->phase == Phase::kUp && !rail->up()) OnLinkFailure(*rail);
  StopRail(*rail, cause, /*lost=*/false);
  if (rail->reset && *rail->peer_lost) {
    last_cause_ = absl::StrCat(NameOf(*rail), " failed: ", rail->cause = cause);
  }
}

void RailSet::Settle(RailState& rail) {
  if (rail.record == nullptr || !severed_.ok() || failed_) return;
  // A reset is a refused access, unless one of the two sides saw the rail fail.
  // A device that is being removed resets its links before its port shows that.
  if (rail.in_doubt()) {
    rail.lost = !plan_.own_up(rail.ports) || !plan_.peer_up(rail.ports);
  }
  if (!rail.peer_lost && Now() < rail.deadline) {
    WakeAt(rail.deadline);
  } else if (rail.in_doubt() && Now() < rail.doubt_until) {
    WakeAt(next_look_);
  } else if (rail.in_doubt() || !transfers_.Release(rail)) {
    Fail(absl::UnavailableError(rail.cause));
  }
  if (failed_ || !rail.fails_over() || rail.counted ||
      FirstUp(rails_) == nullptr) {
    return;
  }
  rail.counted = true;
  ++setup_.session.counters().failovers;
  setup_.worker.meters().failovers.Add(1);
  setup_.session.context()->Log(
      absl::LogSeverity::kWarning,
      absl::StrCat(setup_.session.Name(), ": going on without ", NameOf(rail),
                   ": ", rail.cause));
}

void RailSet::CheckForNoRail() {
  const auto any = [this](Phase phase) {
    return std::ranges::any_of(
        rails_, [&](const auto& rail) { return rail->phase == phase; });
  };
  if (any(Phase::kUp)) steps_left_.reset();
  if (any(Phase::kUp) || any(Phase::kStopping)) {
    // One that was severed as it connected has no event to come.
    for (const auto& rail : rails_) {
      if (rail->phase == Phase::kStopping &&
          (!rail->slot->connected() || !rail->slot->failure().ok())) {
        Activate();
      }
    }
    return;
  }
  const absl::Status none_left =
      absl::UnavailableError("no rail is left, since " + last_cause_);
  if (!severed_.ok()) {
    // The peer may have been the first to give up.
    const bool lost = steps_left_.has_value() &&
                      std::ranges::any_of(rails_, &RailState::fails_over);
    return Fail(lost ? none_left : severed_);
  }

  // Finding a silent rail has taken up to three quarters of peer_timeout.
  if (!steps_left_) {
    const bool reported = std::ranges::any_of(rails_, [this](auto& rail) {
      return !plan_.own_up(rail->ports) || !plan_.peer_up(rail->ports);
    });
    steps_left_ = Steps(reported ? 0.75 : 0.25);
    next_step_ = After(kStep);
  } else if (Now() >= next_step_) {
    --*steps_left_;
    next_step_ = After(kStep);
  }
  const bool has_hope =
      has_socket() || std::ranges::any_of(rails_, [](const auto& rail) {
        return rail->phase == Phase::kConnecting && rail->slot->holds_link();
      });
  if (has_hope && *steps_left_ > 0) return WakeAt(next_step_);
  Fail(none_left);
}

}  // namespace weft::internal
