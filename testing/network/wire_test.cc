// Loss, cuts, mismatched settings and dead hosts: contract rule 9 between two
// kernels. Both guests run each test, in this order.

#include <sched.h>

#include <cstddef>
#include <cstdint>
#include <fstream>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/testing/harness.h"
#include "weft/testing/network/other_host.h"

namespace weft::testing {
namespace {

constexpr absl::Duration kPeerTimeout = absl::Seconds(4);
// For two emulated machines that share the host's processors.
constexpr absl::Duration kSlack = absl::Seconds(1);

// One side's memory: what it works from, and what the other side works on.
struct Regions {
  size_t size = 64 * kKiB;
  Path path = configuration().registered_path;
  Memory local{size};
  Memory shared{size};
  Memory counter{8};
};

// Both sides do every kind of work on each other at once, and check each byte.
void Exercise(OtherHost& other, Regions& regions, uint64_t seed) {
  other.Share(regions.shared.handle().PackKey(), regions.path);
  other.Share(regions.counter.handle().PackKey(), regions.path);
  const RemoteKey key = other.TakeKey();
  const RemoteKey counter = other.TakeKey();
  const uint64_t ours = 2 * seed + (OnServer() ? 1 : 0);
  const uint64_t theirs = ours ^ 1;

  FillPattern(regions.local.bytes(), ours);
  ASSERT_OK(other->Put(regions.local.slice(), key.slice(), Tag{ours}));
  EXPECT_EQ(Must(other->Recv()).tag, Tag{theirs});
  EXPECT_TRUE(HasPattern(regions.shared.bytes(), theirs));

  FillPattern(regions.local.bytes(), 0);
  ASSERT_OK(other->Get(regions.local.slice(), key.slice()));
  EXPECT_TRUE(HasPattern(regions.local.bytes(), ours));

  ASSERT_OK(other->StreamSend(regions.local.slice()));
  std::string streamed(regions.size, '\0');
  ASSERT_OK(other->StreamRecvAll(streamed));
  EXPECT_TRUE(HasPattern(streamed, theirs));

  // A retransmitted atomic must not count twice.
  const uint64_t first = Must(other->FetchAdd(counter.slice(), 1));
  for (uint64_t i = 1; i < 20; ++i) {
    EXPECT_EQ(Must(other->FetchAdd(counter.slice(), 1)), first + i);
  }
  other.Sync();
}

// Puts until the endpoint fails.
absl::Status PutUntilFailure(Endpoint& endpoint, const Memory& from,
                             const RemoteKey& to) {
  const absl::Time deadline = absl::Now() + Patience();
  while (absl::Now() < deadline) {
    absl::Status status = Await(endpoint.Put(from.slice(), to.slice()));
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

// An idle link and a busy one to the other host, which are about to be lost.
class DoomedLinks {
 public:
  DoomedLinks(OtherHost& other, Regions& regions)
      : other_(other), regions_(regions), idle_(other.NewEndpoint()) {
    other.Connect();
    other.Share(regions.shared);
    key_ = other.TakeKey();
    // An earlier test's loss can leave the ARP entry about to lapse. See
    // docs/platforms.md.
    Shell(std::string("ip neighbour change dev $WIRE nud reachable to ") +
          (OnServer() ? "192.0.2.2" : "192.0.2.1"));
    other.Sync();
  }

  absl::Status Load() {
    return PutUntilFailure(other_.endpoint(), regions_.local, key_);
  }

  // Call it once the harm is done.
  void ExpectBothFailInTime() {
    const absl::Time start = absl::Now();
    Op<void> idle = idle_.WhenClosed().WithTimeout(kPeerTimeout + kSlack);
    EXPECT_CODE(Load(), kUnavailable);
    EXPECT_LT(absl::Now() - start, kPeerTimeout + kSlack);
    EXPECT_CODE(std::move(idle), kUnavailable);
  }

 private:
  OtherHost& other_;
  Regions& regions_;
  Endpoint idle_;
  RemoteKey key_;
};

enum class Cut { kOneWay, kBothWays, kBothWaysWithNoArpEntry };

void CutAndMend(Cut cut) {
  options().peer_timeout = kPeerTimeout;
  OtherHost other;
  Regions regions;
  DoomedLinks links(other, regions);
  const bool cuts = cut != Cut::kOneWay || !OnServer();
  const bool lapses = cut == Cut::kBothWaysWithNoArpEntry;
  if (cuts) Shell("tc qdisc add dev $WIRE root netem loss 100%");
  if (lapses) {
    // Each of Soft-RoCE's retries waits for a lookup, which is made short here.
    Shell(
        "ip ntable change name arp_cache dev $WIRE retrans 20 && "
        "ip neighbour flush dev $WIRE");
  }
  other.SyncIdle();
  links.ExpectBothFailInTime();
  other.Sync();

  if (cuts) Shell("tc qdisc delete dev $WIRE root");
  other.Sync();
  if (lapses) {
    Shell("ip ntable change name arp_cache dev $WIRE retrans 1000");
    other.Sync();
  }
  other.Connect();
  Exercise(other, regions, /*seed=*/1);
}

// Both sides call this. The caller gets the outcome, and the other side OK.
absl::Status Call(OtherHost& other, bool dials, const std::string& host) {
  if (dials) {
    absl::StatusOr<Endpoint> endpoint = Await(worker().Connect(other.Hear()));
    other.Tell(endpoint.ok() ? "connected" : "failed");
    if (!endpoint.ok()) return endpoint.status();
    other.endpoint() = *std::move(endpoint);
    return absl::OkStatus();
  }
  Listener listener = Must(worker().Listen(host + ":0"));
  Op<Endpoint> accept = listener.Accept();
  other.Tell(listener.address());
  if (other.Hear() == "connected") other.endpoint() = Must(std::move(accept));
  return absl::OkStatus();
}

WEFT_TEST(Wire, Rule4_LossAndDelayChangeNoByte) {
  // Soft-RoCE restores its retries only at an acknowledgement, which it asks
  // for every 64 packets, so this loss can use six up. It takes 7 to mean no
  // limit.
  options().rdma.retry_count = 7;
  OtherHost other;
  Regions regions = {.size =
                         256 * kKiB};  // A thousand packets, so some are lost.
  other.Connect();
  Shell("tc qdisc add dev $WIRE root netem delay 2ms loss 2%");
  other.Sync();
  for (size_t round = 1; round <= Scaled(10, 100); ++round) {
    Exercise(other, regions, round);
  }
  ASSERT_OK(other->Close());
  other.Sync();
  EXPECT_FALSE(Contains(Shell("tc -s qdisc show dev $WIRE"), "dropped 0,"));
  Shell("tc qdisc delete dev $WIRE root");
}

// On verbs, a flush is a probe: see verbs/queue_pair.h.
WEFT_TEST(Wire, Rule4_AGetWhoseAnswerIsLostSurvivesAFlushBehindIt) {
  options().rdma.retry_count = 7;  // However long the mending takes.
  OtherHost other;
  Regions regions = {.size = 64};
  FillPattern(regions.shared.bytes(), 1);
  other.Connect();
  other.Share(regions.shared);
  other.Share(regions.counter);
  const RemoteKey key = other.TakeKey();
  const RemoteKey counter = other.TakeKey();
  other.Sync();
  if (OnServer()) Shell("tc qdisc add dev $WIRE root netem loss 100%");
  other.Sync();
  if (OnServer()) {
    other.Sync();
    // The answer may be on its way out yet.
    const absl::Time deadline = absl::Now() + Patience();
    while (Contains(Shell("tc -s qdisc show dev $WIRE"), "dropped 0,")) {
      ASSERT_LT(absl::Now(), deadline);
    }
    Shell("tc qdisc delete dev $WIRE root");
    return other.Sync();
  }
  Op<void> get = other->Get(regions.local.slice(), key.slice());
  ASSERT_OK(other->PostPut(regions.counter.slice(), counter.slice()));
  Op<void> flush = other->Flush();
  other.Sync();
  EXPECT_OK(std::move(get));
  EXPECT_OK(std::move(flush));
  EXPECT_TRUE(HasPattern(regions.local.bytes(), 1));
  other.Sync();
}

// With a delay, what is sent again comes a round trip after the hang-up.
WEFT_TEST(Wire, Rule3_ADropDoesNotOvertakeAPacketThatWasLost) {
  OtherHost other;
  other.Connect();
  other.Sync();
  if (OnServer()) {
    EXPECT_EQ(Must(other->Recv()).bytes, "last words");
    return other.Sync();
  }
  Shell("tc qdisc add dev $WIRE root netem loss 100%");
  ASSERT_OK(other->Send(std::string("last words")));
  Shell("tc qdisc change dev $WIRE root netem loss 0% delay 100ms");
  other.endpoint() = Endpoint();
  other.Sync();
  Shell("tc qdisc delete dev $WIRE root");
}

WEFT_TEST(Wire, Rule9_CutInOneDirectionFailsBothSidesAndHeals) {
  CutAndMend(Cut::kOneWay);
}

WEFT_TEST(Wire, Rule9_CutInBothDirectionsFailsBothSidesAndHeals) {
  CutAndMend(Cut::kBothWays);
}

WEFT_TEST(Wire, Rule9_CutAfterTheArpEntryHasLapsedFailsAndHeals) {
  WEFT_REQUIRE(kRdmaDevice);
  CutAndMend(Cut::kBothWaysWithNoArpEntry);
}

// As where TCP takes another cable. RoCE is UDP.
WEFT_TEST(Wire, Rule9_CutOfRdmaAloneFailsAnIdleLink) {
  WEFT_REQUIRE(kRdmaDevice);
  options().peer_timeout = kPeerTimeout;
  OtherHost other;
  other.Connect();
  Shell(
      "ip rule add pref 2 lookup local && ip rule delete pref 0 && "
      "ip rule add pref 1 iif $WIRE ipproto udp blackhole");
  EXPECT_CODE(other->WhenClosed().WithTimeout(kPeerTimeout + kSlack),
              kUnavailable);
  other.Sync();
  Shell("ip rule delete pref 1");
}

WEFT_TEST(Wire, Rule9_UnequalMtusWork) {
  if (OnServer()) Shell("ip link set $WIRE mtu 9000");
  OtherHost other;
  Regions regions;
  ASSERT_OK(Call(other, /*dials=*/!OnServer(), configuration().host));
  Exercise(other, regions, /*seed=*/1);

  ASSERT_OK(Call(other, OnServer(), configuration().host));
  Exercise(other, regions, /*seed=*/2);
  Shell("ip link set $WIRE mtu 1500");
}

WEFT_TEST(Wire, Rule9_AddressBehindAHoleInTheTableWorks) {
  const std::string net = OnServer() ? "192.0.2.1" : "192.0.2.2";
  Shell("ip address add " + net + "0/24 dev $WIRE && ip address add " + net +
        "1/24 dev $WIRE && ip address delete " + net + "0/24 dev $WIRE");
  OtherHost other;
  Regions regions;
  ASSERT_OK(Call(other, /*dials=*/!OnServer(), net + "1"));
  Exercise(other, regions, /*seed=*/1);

  Invitation invitation = Must(worker().Invite(net + "1"));
  other.Tell(invitation.ticket());
  other.endpoint() = Must(invitation.Connect(other.Hear()));
  Exercise(other, regions, /*seed=*/2);
}

WEFT_TEST(Wire, Rule9_LateArpReplyDoesNotCostTheWholeTimeout) {
  OtherHost other;
  if (OnServer()) {
    other.Sync();
    Shell(
        "cd /proc/sys/net/ipv4/conf/$WIRE && echo 8 >arp_ignore && "
        "(exec >/dev/null 2>&1; (sleep 1; echo 0 >arp_ignore) &)");
  } else {
    // The kernel gives up before the server answers.
    Shell(
        "ip ntable change name arp_cache dev $WIRE retrans 50 && "
        "ip neighbour flush dev $WIRE");
    other.Sync();
  }
  // The kernel says that the host is unreachable, or else asks again.
  const absl::Status status = Call(other, !OnServer(), configuration().host);
  EXPECT_TRUE(status.ok() || absl::IsUnavailable(status)) << status;
  Shell(
      "ip ntable change name arp_cache dev $WIRE retrans 1000 && "
      "echo 0 >/proc/sys/net/ipv4/conf/$WIRE/arp_ignore");
  other.Sync();
}

WEFT_TEST(Wire, Ipv6Works) {
  WEFT_REQUIRE(kRdmaDevice);  // Over TCP, hosts_test.cc has this.
  const std::string host = OnServer() ? "fd00::1" : "fd00::2";
  Shell("ip address add " + host + "/64 dev $WIRE nodad");
  OtherHost other;
  Regions regions;
  ASSERT_OK(Call(other, /*dials=*/!OnServer(), "[" + host + "]"));
  ExpectConfiguredFabric(other.endpoint());
  Exercise(other, regions, /*seed=*/1);
  Shell("ip address delete " + host + "/64 dev $WIRE");
}

void StartUnderAuto(const std::string& expected) {
  options().backend = "auto";
  options().libfabric = {.provider = expected == "libfabric" ? "verbs" : ""};
  if (expected == "verbs") options().ucx.library = "/nonexistent/libucp.so.0";
  Node::Current().transport = Must(CreateTransport(options()));
  ASSERT_EQ(transport().backend(), expected);
}

void ExpectServedOnTheSocket(OtherHost& other, const std::string& why) {
  ASSERT_OK(Call(other, /*dials=*/!OnServer(), configuration().host));
  EXPECT_EQ(other->description().backend, "tcp");
  EXPECT_TRUE(transport().backend() == "tcp" ||
              Contains(other->description().fallback, why));
  Regions regions = {.path = Path::kChecked};
  Exercise(other, regions, /*seed=*/1);
}

WEFT_TEST(Wire, AUcxHostAndAVerbsHostTalk) {
  WEFT_REQUIRE(kRdmaDevice);
  StartUnderAuto(OnServer() ? "ucx" : "verbs");
  OtherHost other;
  ExpectServedOnTheSocket(other, OnServer() ? "verbs" : "ucx");
}

WEFT_TEST(Wire, AHostWithNoRdmaTalksToOneThatHasIt) {
  WEFT_REQUIRE(kRdmaDevice);
  if (!OnServer()) {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    Shell("mount -t tmpfs none /sys/class/infiniband");
  }
  StartUnderAuto(OnServer() ? configuration().backend : "tcp");
  OtherHost other;
  ExpectServedOnTheSocket(other, "tcp");
}

WEFT_TEST(Wire, PortsThatDoNotReachEachOtherCostOnlyRdma) {
  WEFT_REQUIRE(kRdmaDevice);
  options().connect_timeout = absl::Seconds(6);
  StartUnderAuto(configuration().backend);
  worker();
  OtherHost other;
  Shell("ip rule add pref 1 iif $WIRE ipproto udp blackhole");
  other.Sync();
  ExpectServedOnTheSocket(other, "no " + configuration().backend + " link");
  Invitation invitation = Must(worker().Invite());
  other.Tell(invitation.ticket());
  EXPECT_EQ(Must(invitation.Connect(other.Hear())).description().backend,
            "tcp");
  other.Sync();
  Shell("ip rule delete pref 1");
}

// As on InfiniBand without IPoIB.
WEFT_TEST(Wire, PortsWithNoIpAddressGoToVerbs) {
  WEFT_REQUIRE(kRdmaDevice);
  const std::string own = configuration().host + "/24 dev $WIRE";
  Shell("ip address flush dev $WIRE scope global");
  options().interfaces = {};
  options().libfabric = {};
  options().backend = "auto";
  Node::Current().transport = Must(CreateTransport(options()));
  EXPECT_EQ(transport().backend(), "verbs");
  EXPECT_TRUE(Contains(transport().reason(), "rdma_cm"));
  OtherHost other;
  Invitation invitation = Must(worker().Invite());
  other.Tell(invitation.ticket());
  const Endpoint endpoint = Must(invitation.Connect(other.Hear()));
  EXPECT_TRUE(endpoint.description().rdma);
  other.Sync();
  Shell("ip address add " + own);
  other.Sync();
}

// The removal ends only with the test's process, which holds the device open.
void RunAndRestoreDevice(void (*body)()) {
  RunTest(body);
  if (!OnServer() || !configuration().rdma) return;
  RunTest([] {
    Shell(
        "timeout 30 sh -c \"until rdma link add rxe0 type rxe netdev $WIRE; "
        "do sleep 0.1; done\"");
  });
}

WEFT_TEST_RUN_BY(RunAndRestoreDevice, Wire,
                 Rule9_RemovingTheDeviceUnderLoadIsAnError) {
  WEFT_REQUIRE(kRdmaDevice);
  options().peer_timeout = kPeerTimeout;
  OtherHost other;
  Regions regions;
  DoomedLinks links(other, regions);
  if (OnServer()) Shell("rdma link delete rxe0 >/dev/null 2>&1 &");
  EXPECT_CODE(links.Load(), kUnavailable);
  other.Sync();
}

WEFT_TEST_RUN_BY(RunAndRestoreDevice, Wire,
                 Rule9_RemovingTheDeviceFailsAnInvitedLinkWithNoProbes) {
  WEFT_REQUIRE(kRdmaDevice);
  options().peer_timeout = absl::InfiniteDuration();
  OtherHost other;
  Invitation invitation = Must(worker().Invite());
  other.Tell(invitation.ticket());
  Endpoint endpoint = Must(invitation.Connect(other.Hear()));
  EXPECT_TRUE(endpoint.description().rdma);
  other.Sync();
  if (OnServer()) {
    Shell("rdma link delete rxe0 >/dev/null 2>&1 &");
    EXPECT_CODE(endpoint.WhenClosed(), kUnavailable);
  }
  other.Sync();
}

WEFT_TEST(Wire, Rule9_HostThatPowersOffIsNoticed) {
  options().peer_timeout = kPeerTimeout;
  OtherHost other;
  Regions regions;
  DoomedLinks links(other, regions);
  if (OnServer()) {
    other.Hear();
    // No process ends and no driver shuts down, so nothing says goodbye.
    std::ofstream("/proc/sysrq-trigger") << 'b';
    Fail("The guest is still running");
  }
  other.Tell("now");
  links.ExpectBothFailInTime();
}

}  // namespace
}  // namespace weft::testing
