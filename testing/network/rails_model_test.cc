// Rails on one flat network, on which the server has two devices and the client
// four. Both guests run each test, in this order.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "weft/testing/harness.h"
#include "weft/testing/model/model.h"
#include "weft/testing/network/other_host.h"
#include "weft/testing/network/rail_wires.h"
#include "weft/testing/shared.h"
#include "weft/weft.h"

namespace weft::testing {
namespace {

int64_t BytesSent(size_t rail) {
  return std::stoll(Shell(
      absl::StrCat("cat /sys/class/net/roce", rail, "/statistics/tx_bytes")));
}

WEFT_TEST(Flat, EveryPortOfBothSidesCarriesItsRails) {
  OtherHost other;
  other.Connect();
  Memory memory(2 * kMiB);
  other.Share(memory);
  const RemoteKey key = other.TakeKey();
  std::set<std::string> local, remote;
  ProgressUntil([&] {
    ASSERT_OK(other->Put(memory.slice(), key.slice()));
    for (const Rail& rail : other->description().rails) {
      if (rail.bytes < kMiB) continue;
      local.insert(rail.local);
      remote.insert(rail.remote);
    }
    return local.size() + remote.size() == 6;
  });
  other.Sync();
  EXPECT_EQ(other->description().rails.size(), 4);
  for (size_t rail = 0; rail < local.size(); ++rail) {
    EXPECT_GT(BytesSent(rail), kMiB);
  }
}

// The model's two sides share a thread, so both are in the client, with two
// devices each. These rules send what passes between them over the wires.
void RouteBetweenOwnRails() {
  std::string script =
      "echo 1 >/proc/sys/net/ipv4/conf/all/accept_local; "
      "ip rule add pref 2 lookup local; ip rule delete pref 0; ";
  for (int from = 0; from < 4; ++from) {
    for (int to = 0; to < 4; ++to) {
      if (from / 2 == to / 2) continue;
      absl::StrAppend(&script, "ip rule add pref 1 iif lo from 192.0.2.",
                      10 * from + 2, " to 192.0.2.", 10 * to + 2, " lookup ",
                      100 + from, "; ");
    }
  }
  Shell("set -e; " + script);
}

// Keeps at most one of the four wires harmed, so that a way is always left.
class Saboteur {
 public:
  // One that `deletes` a device does only that, once.
  explicit Saboteur(bool deletes) : deletes_(deletes) {}
  ~Saboteur() { Mend(); }

  void Act(uint64_t chance) {
    if (deletes_) {
      if (std::exchange(harm_, kDeleted) == kNone) {
        Shell("rdma link delete rxe0 >/dev/null 2>&1 &");
      }
      return;
    }
    if (harm_ != kNone) return Mend();
    rail_ = chance % 4;
    harm_ = std::array{kPulled, kPulled, kCut, kSlow}[chance / 4 % 4];
    if (harm_ == kPulled) PlugRail(rail_, /*in=*/false);
    if (harm_ == kCut) CutRail(rail_);
    if (harm_ == kSlow) ShapeRail(rail_, "delay 5ms rate 40mbit");
  }

 private:
  void Mend() {
    if (harm_ == kPulled) PlugRail(rail_, /*in=*/true);
    if (harm_ == kCut || harm_ == kSlow) ShapeRail(rail_, "");
    harm_ = kNone;
  }

  const bool deletes_;
  enum Harm { kNone, kPulled, kCut, kSlow, kDeleted } harm_ = kNone;
  size_t rail_ = 0;
};

// Counted across the processes that play.
uint64_t& failovers = NewShared<uint64_t>();

size_t Play(uint64_t seed, bool deletes) {
  Saboteur saboteur(deletes);
  model::Rules rules = {
      .options = configuration().options,
      .rails_fail = true,
      .disturb = [&](uint64_t chance) { saboteur.Act(chance); },
      .host = std::getenv("WEFT_GUEST_MANAGEMENT_ADDRESS"),
      .diallers_interfaces = {"mgmt0", "roce2", "roce3"}};
  rules.options.interfaces = {"mgmt0", "roce0", "roce1"};
  // A cut shows soon, and there is time for another rail to come up.
  rules.options.rdma.ack_timeout = absl::Milliseconds(100);
  rules.options.peer_timeout = absl::Seconds(40);
  if (deletes) rules.options.peer_timeout = absl::Seconds(8);
  rules.options.log = [](absl::LogSeverity, std::string_view line) {
    if (line.find("going on without") != line.npos) ++failovers;
  };
  return model::PlayEpisode(seed, rules);
}

TEST(Flat, TheModelHoldsAsWiresAreCutSlowedPulledAndMended) {
  if (OnServer()) return;
  RunTest(RouteBetweenOwnRails);
  model::PlaySeeds([](uint64_t seed) { return Play(seed, /*deletes=*/false); });
  std::cout << failovers << " fail-overs\n";
  EXPECT_GT(failovers, 0);
}

// The device goes only with the process that holds it, so each episode has one.
TEST(Flat, TheModelHoldsAsADeviceIsDeletedAndRestored) {
  if (OnServer()) return;
  failovers = 0;
  static uint64_t seed;
  for (seed = 1; seed <= 20 && failovers < 2 && !HasFailure(); ++seed) {
    RunTest([] { Play(seed, /*deletes=*/true); });
    RunTest([] {
      Shell(
          "rdma link delete rxe0; timeout 30 sh -c 'until rdma link add rxe0 "
          "type rxe netdev roce0; do sleep 0.1; done'");
    });
  }
  EXPECT_GT(failovers, 0);
}

}  // namespace
}  // namespace weft::testing
