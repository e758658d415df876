// Rails between two kernels. Both guests run each test, in this order.
//
// The server has four devices and the client three, each on a wire and a subnet
// of its own. Another wire, without RDMA, is for management.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/testing/harness.h"
#include "weft/testing/network/other_host.h"
#include "weft/testing/network/rail_wires.h"
#include "weft/weft.h"

namespace weft::testing {
namespace {

constexpr size_t kRails = 3;
constexpr size_t kSize = kMiB;
constexpr absl::Duration kPeerTimeout = absl::Seconds(4);

// Two hosts with default options, but for the backend, and each other's memory.
class Hosts {
 public:
  enum Way { kByManagement, kByTheFirstRail, kByInvitation };

  explicit Hosts(Way way) {
    options().interfaces = {};
    Connect(way);
  }

  // Replaces the endpoint and the memory.
  void Connect(Way way) {
    if (way == kByInvitation) {
      Invitation invitation = Must(worker().Invite(configuration().host));
      other.Tell(invitation.ticket());
      other.endpoint() = Must(invitation.Connect(other.Hear()));
    } else if (OnServer()) {
      const std::string host =
          way == kByManagement ? std::getenv("WEFT_GUEST_MANAGEMENT_ADDRESS")
                               : configuration().host;
      Listener listener = Must(worker().Listen(host + ":0"));
      other.Tell(listener.address());
      other.endpoint() = Must(listener.Accept());
    } else {
      other.endpoint() = Must(worker().Connect(other.Hear()));
    }
    ExpectConfiguredFabric(other.endpoint());
    shared_.emplace(kSize);
    local_.emplace(kSize);
    other.Share(*shared_);
    key_ = other.TakeKey();
  }

  const RemoteKey& key() const { return key_; }
  const Memory& shared() const { return *shared_; }
  // Down and unused if there is none on that wire.
  Rail On(size_t wire) {
    for (const Rail& rail : other->description().rails) {
      EXPECT_EQ(rail.local, rail.remote);
      if (rail.local == "rxe" + std::to_string(wire) + ":1") return rail;
    }
    return {.local = {}, .remote = {}, .state = Rail::State::kDown};
  }
  bool IsUp(size_t wire) { return On(wire).state == Rail::State::kUp; }

  // The client writes, and says so; the server checks that, and answers in the
  // stream; the client reads it back.
  void Round() {
    ++seed_;
    if (OnServer()) {
      EXPECT_EQ(Must(other->Recv()).tag, Tag{seed_});
      EXPECT_TRUE(HasPattern(shared_->bytes(), seed_));
      ASSERT_OK(other->StreamSend(shared_->slice(0, 40 * kKiB)));
      return;
    }
    FillPattern(local_->bytes(), seed_);
    ASSERT_OK(other->Put(local_->slice(), key_.slice(), Tag{seed_}));
    std::string streamed(40 * kKiB, '\0');
    ASSERT_OK(other->StreamRecvAll(streamed));
    EXPECT_TRUE(HasPattern(streamed, seed_));
    FillPattern(local_->bytes(), 0);
    ASSERT_OK(other->Get(local_->slice(), key_.slice()));
    EXPECT_TRUE(HasPattern(local_->bytes(), seed_));
  }

  // As the client sees it.
  template <class Condition>
  void WorkUntil(Condition done) {
    for (const absl::Time deadline = absl::Now() + Patience();;) {
      Round();
      if (absl::Now() > deadline) Fail("The rails never came to that state");
      const bool last =
          OnServer() ? Must(other->Recv()).bytes == "last" : done();
      if (!OnServer()) ASSERT_OK(other->Send(std::string(last ? "last" : "")));
      if (last) return other.Sync();
    }
  }
  // Until each wire has carried transfers since this call.
  void WorkOnAll() {
    std::vector<uint64_t> before;
    for (size_t wire = 0; wire < kRails; ++wire)
      before.push_back(On(wire).bytes);
    WorkUntil([&] {
      bool all = true;
      for (size_t wire = 0; wire < kRails; ++wire) {
        all &= IsUp(wire) && On(wire).bytes > before[wire] + 100 * kKiB;
      }
      return all;
    });
  }

  OtherHost other;

 private:
  std::optional<Memory> shared_;
  std::optional<Memory> local_;
  RemoteKey key_;
  uint64_t seed_ = 0;
};

WEFT_TEST(Rails, Rule4_WorkOutlivesAPulledCableAtEitherEnd) {
  Hosts hosts(Hosts::kByManagement);
  hosts.WorkOnAll();
  EXPECT_EQ(hosts.other->description().rails.size(), kRails);
  for (size_t wire = 0; wire < 2; ++wire) {
    const bool pulls = OnServer() == (wire == 0);
    if (pulls) PlugRail(wire, /*in=*/false);
    hosts.WorkUntil([&] { return !hosts.IsUp(wire); });
    if (pulls) PlugRail(wire, /*in=*/true);
    hosts.WorkOnAll();
  }
  EXPECT_EQ(hosts.other->counters().failovers, 2);
  ASSERT_OK(hosts.other->Close());
}

WEFT_TEST(Rails, Rule9_ASilentCutTakesTheSocketAndNotTheEndpoint) {
  options().peer_timeout = kPeerTimeout;
  Hosts hosts(Hosts::kByTheFirstRail);
  hosts.WorkOnAll();
  if (OnServer()) CutRail(0);
  const absl::Time socket_is_dead = absl::Now() + 1.25 * kPeerTimeout;
  hosts.WorkUntil(
      [&] { return !hosts.IsUp(0) && absl::Now() > socket_is_dead; });
  if (OnServer()) ShapeRail(0, "");
  hosts.WorkOnAll();

  if (OnServer()) hosts.other->Abort();
  if (!OnServer()) EXPECT_CODE(hosts.other->WhenClosed(), kUnavailable);
  hosts.other.Sync();
}

WEFT_TEST(Rails, Rule5_ATimeoutOnARailThatIsCutCostsOnlyThatRail) {
  Hosts hosts(Hosts::kByManagement);
  hosts.WorkOnAll();
  if (!OnServer()) {
    CutRail(0);
    // Small ones take the first rail.
    Memory local(4 * kKiB);
    EXPECT_CODE(
        hosts.other->Get(local.slice(), hosts.key().slice(0, local.size()))
            .WithTimeout(absl::Milliseconds(50)),
        kDeadlineExceeded);
    EXPECT_FALSE(hosts.IsUp(0));
    ShapeRail(0, "");
  }
  hosts.WorkOnAll();
}

// The kernel keeps the first try, for when ARP has found the peer again.
WEFT_TEST(Rails, Rule4_NoPutOfAFailedRailLandsAfterALaterOne) {
  Hosts hosts(Hosts::kByManagement);
  hosts.WorkOnAll();
  if (!OnServer()) {
    absl::SleepFor(absl::Milliseconds(200));  // For the server to fall idle.
    PlugRail(0, /*in=*/false);
    absl::SleepFor(absl::Milliseconds(200));
    for (const uint64_t seed : {1, 2}) {
      const std::string word = Pattern(8, seed);
      ASSERT_OK(hosts.other->Put(word, hosts.key().slice(0, 8)));
    }
    PlugRail(0, /*in=*/true);
    absl::SleepFor(absl::Seconds(2));
  }
  hosts.other.SyncIdle();
  if (OnServer()) {
    EXPECT_TRUE(HasPattern(hosts.shared().bytes(0, 8), 2));
  }
  hosts.other.Sync();
  hosts.WorkOnAll();
}

WEFT_TEST(Rails, ASlowRailTakesLess) {
  Hosts hosts(Hosts::kByManagement);
  hosts.WorkOnAll();
  ShapeRail(1, "rate 4mbit");
  hosts.other.Sync();
  hosts.Round();
  hosts.Round();
  const uint64_t before = hosts.On(1).bytes;
  for (int i = 0; i < 3; ++i) hosts.Round();
  // An even share would be 2 MiB.
  EXPECT_LT(hosts.On(1).bytes - before, kMiB);
  hosts.other.Sync();
  ShapeRail(1, "");
}

WEFT_TEST(Rails, Rule9_AFirstPairThatDoesNotAnswerIsPassedOver) {
  if (OnServer()) CutRail(0);
  Hosts hosts(Hosts::kByManagement);
  hosts.WorkUntil([&] { return hosts.IsUp(1) && hosts.IsUp(2); });
  EXPECT_FALSE(hosts.IsUp(0));
  if (OnServer()) ShapeRail(0, "");
  hosts.other.Sync();
}

WEFT_TEST(Rails, AnInvitedEndpointHasRailsToo) {
  Hosts hosts(Hosts::kByInvitation);
  hosts.WorkOnAll();
  if (OnServer()) PlugRail(0, /*in=*/false);
  hosts.WorkUntil([&] { return !hosts.IsUp(0); });
  if (OnServer()) PlugRail(0, /*in=*/true);
  hosts.WorkOnAll();
}

// The last, as the device does not come back.
WEFT_TEST(Rails, Rule9_ADeletedDeviceCostsOnlyItsRail) {
  options().peer_timeout = kPeerTimeout;
  Hosts hosts(Hosts::kByManagement);
  hosts.WorkOnAll();
  if (OnServer()) Shell("rdma link delete rxe0 >/dev/null 2>&1 &");
  hosts.WorkUntil([&] { return !hosts.IsUp(0); });
  hosts.Connect(Hosts::kByManagement);
  hosts.WorkUntil([&] { return hosts.IsUp(1) && hosts.IsUp(2); });
}

}  // namespace
}  // namespace weft::testing
