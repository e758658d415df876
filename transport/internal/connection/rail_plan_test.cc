#include "weft/transport/internal/connection/rail_plan.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/base/clock.h"
#include "weft/transport/internal/host/fake_host.h"
#include "weft/transport/internal/wire/rail_format.h"

namespace weft::internal {
namespace {

using Pairs = std::vector<PortPair>;
using Ports = std::vector<backend::Port>;
using ::testing::ElementsAre;

constexpr Instant kSecond = 1'000'000'000;

// The peer's list goes over the wire.
RailPlan PlanFor(const Ports& own, const Ports& peer) {
  return {own, *PortList::Decode(PortList{peer, ~PortSet{0}, 8}.Encode())};
}

// Adds rails to `pairs` until the plan has no more. Those that do not `answer`
// are tried and left out, and time passes as the plan asks, for up to a day.
template <class Answers>
Pairs Fill(RailPlan& plan, Answers answers, Pairs pairs = {}) {
  for (Instant now = 0; now < 86'400 * kSecond;) {
    const RailPlan::Choice choice = plan.Next(pairs, {}, now, false);
    if (!choice.pair) {
      now = choice.ask_again;
    } else if (answers(*choice.pair)) {
      plan.NoteAnswer(*choice.pair);
      pairs.push_back(*choice.pair);
    } else {
      plan.NoteFailure(*choice.pair, now);
    }
  }
  std::ranges::sort(pairs);
  return pairs;
}

bool Always(PortPair /*pair*/) { return true; }

Pairs Straight(uint8_t count) {
  Pairs pairs;
  for (uint8_t i = 0; i < count; ++i) pairs.push_back({i, i});
  return pairs;
}

TEST(RailPlan, PairsLikePortsOfLikeHostsOnEveryNetwork) {
  for (const Network network : {Network::kFlat, Network::kRailOptimised,
                                Network::kRouted, Network::kInfiniBand}) {
    const Ports own = FakePorts(network, 0, 8);
    RailPlan plan = PlanFor(own, FakePorts(network, 1, 8));
    EXPECT_TRUE(plan.has_choice());
    EXPECT_EQ(Fill(plan, Always), Straight(8));
  }
}

TEST(RailPlan, FollowsSubnetsWhateverTheOrderOfTheDevices) {
  const Ports own = FakePorts(Network::kRailOptimised, 0, 3);
  Ports peer = FakePorts(Network::kRailOptimised, 1, 3);
  std::ranges::reverse(peer);
  RailPlan plan = PlanFor(own, peer);
  EXPECT_EQ(Fill(plan, Always), (Pairs{{0, 2}, {1, 1}, {2, 0}}));
}

TEST(RailPlan, LeavesOutRailsThatThePeerLacks) {
  const Ports own = FakePorts(Network::kRailOptimised, 0, 8);
  RailPlan plan = PlanFor(own, FakePorts(Network::kRailOptimised, 1, 2));
  EXPECT_EQ(Fill(plan, Always), Straight(2));
  EXPECT_EQ(plan.Through(0b10), 0b10U);
  EXPECT_FALSE(
      PlanFor(own, FakePorts(Network::kRailOptimised, 1, 1)).has_choice());
  EXPECT_FALSE(
      PlanFor(own, FakePorts(Network::kInfiniBand, 1, 8)).has_choice());
}

TEST(RailPlan, SharesFewerPortsEvenlyOnAFlatNetwork) {
  const Ports many = FakePorts(Network::kFlat, 0, 8);
  const Ports few = FakePorts(Network::kFlat, 1, 2);
  for (const bool forward : {true, false}) {
    RailPlan plan = forward ? PlanFor(many, few) : PlanFor(few, many);
    std::vector<int> on_many(8), on_few(2);
    for (const PortPair pair : Fill(plan, Always)) {
      ++on_many[forward ? pair.own : pair.peer];
      ++on_few[forward ? pair.peer : pair.own];
    }
    EXPECT_EQ(on_many, std::vector<int>(8, 1));
    EXPECT_THAT(on_few, ElementsAre(4, 4));
  }
}

TEST(RailPlan, FindsWhatAnswersOnPlanesThatLookLikeOneNetwork) {
  const Ports own = FakePorts(Network::kInfiniBand, 0, 4);
  RailPlan plan = PlanFor(own, FakePorts(Network::kInfiniBand, 1, 4));
  EXPECT_EQ(Fill(plan, [](PortPair p) { return p.peer == (p.own + 1) % 4; }),
            (Pairs{{0, 1}, {1, 2}, {2, 3}, {3, 0}}));
}

TEST(RailPlan, SeldomTriesAPortThatLeadsNowhere) {
  const Ports own = FakePorts(Network::kFlat, 0, 8);
  RailPlan plan = PlanFor(own, FakePorts(Network::kFlat, 1, 8));
  int tries = 0;
  const Pairs pairs = Fill(plan, [&](PortPair pair) {
    tries += pair.own == 3 ? 1 : 0;
    return pair.own != 3;
  });
  EXPECT_EQ(pairs.size(), 7U);
  EXPECT_LT(tries, 200);
}

TEST(RailPlan, KeepsThePlaceOfAPortThatIsDown) {
  const Ports own = FakePorts(Network::kFlat, 0, 2);
  RailPlan plan = PlanFor(own, FakePorts(Network::kFlat, 1, 2));
  plan.NoteAnswer({0, 0});
  plan.NoteFailure({0, 0}, 0);
  plan.SetPeerPorts(0b10);
  const Pairs left = {{1, 1}};
  EXPECT_EQ(Fill(plan, Always, left), left);
  plan.SetPeerPorts(0b11);
  EXPECT_EQ(plan.Next(left, {}, 0, false).pair, (PortPair{0, 0}));
}

TEST(RailPlan, PrefersWhatIsWishedAndInsistsOnWhatIsNeeded) {
  const Ports own = FakePorts(Network::kFlat, 0, 8);
  const RailPlan plan = PlanFor(own, FakePorts(Network::kFlat, 1, 8));
  EXPECT_EQ(plan.Next({}, {.own = 0xf0}, 0, false).pair, (PortPair{4, 4}));
  EXPECT_EQ(plan.Next(Straight(8), {0b100, 0b1000, true}, 0, false).pair,
            (PortPair{2, 3}));
}

TEST(RailPlan, GivesABondARailForEachMember) {
  Ports own = FakePorts(Network::kFlat, 0, 1);
  own[0].paths = 2;
  RailPlan plan = PlanFor(own, FakePorts(Network::kFlat, 1, 1));
  EXPECT_TRUE(plan.has_choice());
  EXPECT_EQ(Fill(plan, Always), Pairs(2));
}

}  // namespace
}  // namespace weft::internal
