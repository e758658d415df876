// How a RailSet loses rails, and how it ends.

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/connection/rail_set.h"
#include "weft/transport/internal/loop/context.h"

namespace weft::internal {
namespace {

// Longer than InfiniBand's subnet managers and Linux's RoCE give a packet.
constexpr absl::Duration kPacketLifetime = absl::Milliseconds(1100);
constexpr absl::Duration kLongestGrace = absl::Seconds(10);

}  // namespace

// An ack timeout is at least two lifetimes, and the user may know the fabric.
absl::Duration RailSet::PacketLifetime() const {
  const auto& stated = setup_.session.context()->options.rdma.ack_timeout;
  return stated ? std::min(8 * *stated, kPacketLifetime) : kPacketLifetime;
}

absl::Duration RailSet::Grace(int divisor) const {
  return std::min(setup_.session.context()->options.peer_timeout / divisor,
                  kLongestGrace);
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

void RailSet::PumpPorts() {
  const PortSet up = setup_.worker.ports().Up();
  plan_.SetOwnPorts(up);
  if (std::exchange(told_, up) != up) Say(RailFrame::kPorts, up);
  for (const auto& rail : rails_) {
    if (plan_.own_up(rail->ports)) continue;
    StopRail(*rail, plan_.own()[rail->ports.own].name + " is down", true);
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
  }
  rail.phase = Phase::kStopped;
  rail.deadline = After(PacketLifetime());
  windows_.OnStopped(rail);
  bytes_.OnStopped(rail);
  rail.slot.reset();
  transfers_.OnStopped(rail);
  if (!severed_.ok() || failed_) return;

  plan_.NoteFailure(rail.ports, Now());
  bytes_.Pump(rails_);
  const std::string word =
      (rail.lost ? "\1" : std::string(1, '\0')) + rail.cause;
  Say(RailFrame::kStopped, rail.serial, word);
  if (rail.record == nullptr) {
    return setup_.session.context()->Log(
        absl::LogSeverity::kInfo,
        absl::StrCat(setup_.session.Name(), ": ", NameOf(rail),
                     " did not come up: ", rail.cause));
  }
  // On a rail, that waits behind the writes that are posted there.
  if (setup_.socket != nullptr && setup_.socket->failure().ok()) {
    setup_.socket->Say(FrameOf(RailFrame::kStopped, rail.serial),
                       std::string_view(word).substr(0, Frame::kMaxWhole));
  }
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
  // A reset is the rail's fault only if one of the two sides saw it fail.
  const bool refused = rail.reset && rail.peer_lost == false;
  if (!refused && !rail.peer_lost && Now() < rail.deadline) {
    WakeAt(rail.deadline);
  } else if (refused || !transfers_.Release(rail)) {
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
  if (any(Phase::kUp)) give_up_at_ = kNever;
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
    const bool lost = give_up_at_ != kNever &&
                      std::ranges::any_of(rails_, &RailState::fails_over);
    return Fail(lost ? none_left : severed_);
  }

  // Finding a silent rail has taken up to three quarters of peer_timeout.
  if (give_up_at_ == kNever) {
    const bool reported = std::ranges::any_of(rails_, [this](auto& rail) {
      return !plan_.own_up(rail->ports) || !plan_.peer_up(rail->ports);
    });
    give_up_at_ = After(Grace(reported ? 2 : 4));
  }
  const bool has_socket =
      setup_.socket != nullptr && setup_.socket->failure().ok();
  const bool has_hope =
      has_socket || std::ranges::any_of(rails_, [](const auto& rail) {
        return rail->phase == Phase::kConnecting && rail->slot->holds_link();
      });
  if (has_hope && Now() < give_up_at_) {
    return WakeAt(give_up_at_);
  }
  Fail(none_left);
}

}  // namespace weft::internal
