// How a RailSet gains rails.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "weft/transport/internal/connection/rail_set.h"
#include "weft/transport/internal/loop/context.h"

namespace weft::internal {
namespace {

// How long a pair may take to answer, once both sides have their tickets.
constexpr absl::Duration kTrial = absl::Seconds(3);
// With those that wait for the peer's word of their end.
constexpr size_t kMaxKnown = 256;

bool IsAsAble(const backend::LinkTraits& rail, const backend::LinkTraits& set) {
  return rail.max_transfer >= set.max_transfer &&
         rail.max_inline >= set.max_inline && rail.max_pieces >= set.max_pieces;
}

}  // namespace

std::unique_ptr<RailState> RailSet::NewRail(uint64_t serial, PortPair ports,
                                            std::unique_ptr<LinkSlot> slot) {
  if (slot == nullptr) {
    slot = std::make_unique<LinkSlot>(setup_.observer, setup_.worker.engines(),
                                      Engines::kFabric);
  }
  return std::make_unique<RailState>(
      static_cast<RailState::Events&>(*this), serial, ports,
      backend::Devices{1} << plan_.own()[ports.own].device, std::move(slot));
}

RailList RailSet::FirstRail(std::unique_ptr<LinkSlot> slot, PortPair ports) {
  slot->link().BecomeRail();
  RailList rails;
  rails.push_back(NewRail(1, ports, std::move(slot)));
  MarkUp(*rails[0]);
  return rails;
}

void RailSet::Want(size_t count, const RailWish& wish) {
  wanted_ = std::max(wanted_, std::min(count, limit_));
  wish_ = wish;
  wish_is_new_ = CountUp() < wanted_;
  if (wish_is_new_) Activate();
}

void RailSet::PumpWishes(const std::optional<RailWish>& lack) {
  if (!lack) {
    next_ask_ = 0;
    answers_ = 0;
  } else if (Now() < next_ask_) {
    WakeAt(next_ask_);
  } else if (answers_ >= Steps(0.75)) {
    return Fail(absl::UnavailableError(absl::StrCat(
        "no rail joins the devices that a transfer's memory is registered on",
        last_cause_.empty() ? "" : ", since ", last_cause_)));
  } else {
    // Only the time for which the peer answers counts.
    next_ask_ = kNever;
    Say(RailFrame::kWanted, 1, lack->Encode());
  }

  const bool is_new = std::exchange(wish_is_new_, false);
  if (!setup_.dialler) {
    if (is_new) Say(RailFrame::kWanted, wanted_, wish_.Encode());
    return;
  }
  for (const auto& need : {lack, std::exchange(peers_need_, std::nullopt)}) {
    if (need) Offer(*need, kMaxKnown);
  }
  const bool none = FirstUp(rails_) == nullptr;
  if (!none && Now() < grow_after_) return WakeAt(grow_after_);
  while (Offer(wish_, none ? limit_ : wanted_)) {
  }
}

bool RailSet::Offer(const RailWish& wish, size_t count) {
  absl::InlinedVector<PortPair, 2 * kMaxRails> in_use;
  for (const auto& rail : rails_) {
    if (rail->phase > Phase::kUp) continue;
    if (wish.needed && plan_.Meets(rail->ports, wish)) return false;
    in_use.push_back(rail->ports);
  }
  if (in_use.size() >= count || rails_.size() >= kMaxKnown) return false;
  const RailPlan::Choice choice = plan_.Next(
      in_use, wish, Now(), wish.needed || FirstUp(rails_) == nullptr);
  if (!choice.pair) {
    WakeAt(choice.ask_again);
    return false;
  }

  std::unique_ptr<RailState> rail = NewRail(last_serial_ + 1, *choice.pair, {});
  absl::StatusOr<FabricTicket> ticket = Prepare(*rail);
  if (ticket.ok()) {
    ++last_serial_;
    SayTicket(*rail, *std::move(ticket));
    rails_.push_back(std::move(rail));
  } else {
    plan_.NoteFailure(rail->ports, Now());
    setup_.session.context()->Log(
        absl::LogSeverity::kInfo,
        absl::StrCat(setup_.session.Name(), ": ", NameOf(*rail),
                     " cannot start: ", ticket.status().message()));
  }
  return true;
}

absl::StatusOr<FabricTicket> RailSet::Prepare(RailState& rail) {
  rail.setup = std::make_unique<FabricSetup>(*setup_.worker.engines().fabric(),
                                             *rail.slot, setup_.observer,
                                             setup_.dialler);
  return rail.setup->Prepare(
      {.local = {}, .rdma = true, .port = rail.ports.own});
}

void RailSet::SayTicket(const RailState& rail, FabricTicket ticket) {
  ticket.senders_port = rail.ports.own;
  ticket.receivers_port = rail.ports.peer;
  Say(RailFrame::kTicket, rail.serial, ticket.Encode());
}

void RailSet::OnTicket(uint64_t serial, std::string_view payload) {
  const absl::StatusOr<FabricTicket> theirs = FabricTicket::Decode(payload);
  if (!theirs.ok() || theirs->receivers_port >= plan_.own().size() ||
      theirs->senders_port >= plan_.peer().ports.size() ||
      rails_.size() > 2 * kMaxKnown) {
    return setup_.session.Violation("a malformed ticket for a rail");
  }
  absl::Status status;
  if (!setup_.dialler && serial > last_serial_) {
    last_serial_ = serial;
    rails_.push_back(
        NewRail(serial, {theirs->receivers_port, theirs->senders_port}, {}));
    status = Prepare(*rails_.back()).status();
  }
  RailState* const rail = FindRail(rails_, serial);
  if (rail == nullptr || rail->setup == nullptr) return;
  if (status.ok()) {
    auto answer = rail->setup->OnTicket(*theirs);
    if (answer.ok() && *answer) SayTicket(*rail, std::move(**answer));
    status = answer.status();
  }
  if (setup_.dialler) rail->deadline = After(kTrial);
  if (!status.ok()) StopRail(*rail, std::string(status.message()), true);
}

absl::Status RailSet::HearGreeting(RailState& rail) {
  if (!rail.greeted || rail.heard_greeting) return absl::OkStatus();
  const std::optional<LinkSlot::Received> received = rail.slot->Take();
  if (!received) return absl::OkStatus();
  rail.greeted = rail.heard_greeting =
      received->frame.type == FrameType::kRail &&
      received->frame.value == rail.serial;
  return rail.greeted ? absl::OkStatus()
                      : absl::UnavailableError("something else has answered");
}

// Each side greets the other, so a rail is up only if both directions work.
void RailSet::PumpConnecting(RailState& rail) {
  LinkSlot& slot = *rail.slot;
  absl::Status status = rail.setup ? rail.setup->Pump() : absl::OkStatus();
  status.Update(slot.failure());
  if (status.ok() && slot.connected() && !std::exchange(rail.greeted, true)) {
    rail.setup.reset();
    slot.link().BecomeRail();
    if (IsAsAble(slot.link().traits(), traits_)) {
      slot.Say(FrameOf(RailFrame::kGreeting, rail.serial));
    } else {
      status = absl::UnavailableError("its device does less than the first's");
    }
  }
  if (status.ok()) status = HearGreeting(rail);
  slot.Flush();
  if (status.ok() && rail.heard_greeting && slot.flushed()) {
    MarkUp(rail);
    return slot.HandOver(rail);
  }
  if (status.ok() && Now() >= rail.deadline) {
    status = absl::UnavailableError("the ports did not reach each other");
  }
  if (status.ok()) return WakeAt(rail.deadline);
  StopRail(rail, std::string(status.message()), /*lost=*/true);
}

void RailSet::MarkUp(RailState& rail) {
  const Rail fresh = {plan_.own()[rail.ports.own].name,
                      plan_.peer().ports[rail.ports.peer].name};
  const auto earlier = std::ranges::find_if(records_, [&](const Rail& record) {
    return record.state == Rail::State::kDown && record.local == fresh.local &&
           record.remote == fresh.remote;
  });
  rail.record =
      earlier == records_.end() ? &records_.emplace_back(fresh) : &*earlier;
  rail.record->state = Rail::State::kUp;
  rail.meter = &setup_.worker.meters().Rail(fresh.local, fresh.remote);
  rail.depth = rail.link().traits().max_transfers;
  rail.afterlife = rail.link().traits().afterlife;
  rail.phase = Phase::kUp;
  plan_.NoteAnswer(rail.ports);
  if (rail.serial == 1) return;
  setup_.session.context()->Log(
      absl::LogSeverity::kInfo,
      absl::StrCat(setup_.session.Name(), ": ", NameOf(rail), " is up"));
}

}  // namespace weft::internal
