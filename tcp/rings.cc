#include "weft/tcp/rings.h"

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
#include "weft/tcp/ring.h"
#include "weft/tcp/segment.h"
#include "weft/tcp/wire.h"
#include "weft/transport/insight.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/link.h"

namespace weft::tcp {
namespace {

using internal::List;
using internal::ListNode;
using internal::RingLink;

static_assert(Ring::kMinReserve >= backend::Link::kMinReserve);

// What a worker's busy rings share, unless each needs more to hold its least.
constexpr size_t kBudget = 4 * Ring::kMost;

class Link;
struct Awake;
struct Known;
struct Busy;

struct Schedule {
  List<Link, Awake> awake;
  List<Link, Known> known;
  List<Link, Busy> busy;
  size_t share = Ring::kMost;  // Of the budget, for each of those.
  uint32_t period = 0;  // A tick of the kernel's coarse clock, of 1 to 10 ms.
};

void ShareBudget(Schedule& schedule);

class Link final : public RingLink,
                   public ListNode<Busy>,
                   public ListNode<Awake>,
                   public ListNode<Known> {
 public:
  Link(Schedule& schedule, Ring ring, Events& events)
      : schedule_(schedule), ring_(std::move(ring)), events_(events) {
    schedule_.known.PushBack(this);
    Wake();
  }

  void Sever(const absl::Status& cause) override {
    failure_.Update(cause);
    Wake();
  }
  backend::LinkTraits traits() const override { return {}; }
  Description Describe() const override {
    return {.backend = {}, .peer = {}, .device = {}, .lanes = "shm"};
  }
  std::string name() const override { return Key{ring_.name(), true}.Encode(); }

  void Wake() override {
    used_in_ = schedule_.period;
    if (ListNode<Awake>::linked() || !ListNode<Known>::linked()) return;
    ring_.Wake();
    schedule_.awake.PushBack(this);
  }

  std::span<std::byte> Reserve() override {
    if (!failure_.ok()) return {};
    Wake();
    return ring_.Reserve();
  }
  void Send(size_t staged, const backend::Loan& /*loan*/) override {
    if (failure_.ok() && ring_.Send(staged)) events_.WakePeer();
    if (ring_.busy() && !ListNode<Busy>::linked()) [[unlikely]] {
      schedule_.busy.PushBack(this);
      if (schedule_.share > Ring::kLeast) ShareBudget(schedule_);
    }
  }

  // Returns the number of events.
  int Poll() {
    int events = 0;
    if (ring_.readable()) {
      const Ring::Receipt receipt = ring_.Receive(
          [this](std::span<const std::byte> bytes) { events_.OnBytes(bytes); });
      if (receipt.corrupt) {
        Sever(absl::UnavailableError("the peer has damaged the shared ring"));
      }
      if (receipt.wake_peer) events_.WakePeer();
      used_in_ = schedule_.period;
      events += static_cast<int>(1 + receipt.bytes / Ring::kMaxSend);
    }
    if (ring_.Unblocked()) {
      events_.OnProgress();
      ++events;
    }
    if (failure_.ok()) [[likely]] {
      return events;
    }
    ListNode<Awake>::Unlink();
    ListNode<Known>::Unlink();
    events_.OnFailure(failure_);
    return events + 1;
  }

  bool quiet() const { return schedule_.period - used_in_ > 1; }
  // False if the ring has work, and stays awake.
  bool Sleep() {
    if (!failure_.ok() || !ring_.Sleep()) return false;
    ListNode<Awake>::Unlink();
    return true;
  }
  void Allow(size_t size) { ring_.Allow(size); }
  void Trim() {
    ring_.Trim();
    if (ring_.busy()) return;
    ListNode<Busy>::Unlink();
    ring_.Allow(Ring::kLeast);
  }

 private:
  Schedule& schedule_;
  Ring ring_;
  Events& events_;
  uint32_t used_in_ = 0;
  absl::Status failure_;
};

void ShareBudget(Schedule& schedule) {
  const auto for_each = [&](auto visit) {
    for (Link* link = schedule.busy.front(); link != nullptr;
         link = schedule.busy.next(link)) {
      visit(*link);
    }
  };
  size_t count = 0;
  for_each([&](Link&) { ++count; });
  schedule.share = std::clamp(kBudget / std::max<size_t>(count, 1),
                              Ring::kLeast, Ring::kMost);
  for_each([&](Link& link) { link.Allow(schedule.share); });
}

class Rings final : public internal::Rings {
 public:
  int Progress(bool clock_moved) override {
    if (clock_moved) StartPeriod();
    int events = 0;
    for (Link* link = schedule_.awake.front(); link != nullptr;) {
      events += std::exchange(link, schedule_.awake.next(link))->Poll();
    }
    return events;
  }

  bool Arm() override {
    while (Link* const link = schedule_.awake.front()) {
      if (!link->Sleep()) return false;
    }
    return true;
  }

  void Tick() override {
    for (Link* link = schedule_.known.front(); link != nullptr;
         link = schedule_.known.next(link)) {
      link->Trim();
    }
    ShareBudget(schedule_);
  }

  // A ring is never needed, so it leaves segments for others on this host.
  std::unique_ptr<RingLink> Create(RingLink::Events& events) override {
    return SegmentsArePlentiful() ? Wrap(Ring::Create(), events) : nullptr;
  }

  std::unique_ptr<RingLink> Attach(std::string_view name,
                                   RingLink::Events& events) override {
    const std::optional<Key> key = Key::Decode(name);
    return key ? Wrap(Ring::Attach(key->segment), events) : nullptr;
  }

 private:
  std::unique_ptr<RingLink> Wrap(std::optional<Ring> ring,
                                 RingLink::Events& events) {
    if (!ring) return nullptr;
    return std::make_unique<Link>(schedule_, *std::move(ring), events);
  }

  void StartPeriod() {
    ++schedule_.period;
    Link* link = schedule_.awake.front();
    // A lone ring slows no other, and answers sooner if it stays awake.
    if (link == nullptr || schedule_.awake.next(link) == nullptr) return;
    while (link != nullptr) {
      Link& current = *std::exchange(link, schedule_.awake.next(link));
      if (current.quiet()) current.Sleep();
    }
  }

  Schedule schedule_;
};

}  // namespace

std::unique_ptr<internal::Rings> CreateRings() {
  return std::make_unique<Rings>();
}

}  // namespace weft::tcp
