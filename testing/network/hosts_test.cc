// Connecting and forming groups on hosts as people have them, with default
// options.

#include "weft/testing/network/hosts.h"

#include <poll.h>

#include <array>
#include <cstdlib>
#include <deque>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/testing/harness.h"
#include "weft/testing/network/other_host.h"
#include "weft/testing/plain_socket.h"
#include "weft/transport/group.h"
#include "weft/transport/group_launch.h"

namespace weft::testing {
namespace {

#define WEFT_HOSTS_TEST(count, name) \
  void name##_OnEach(Host& host);    \
  WEFT_TEST(Hosts, name) {           \
    WEFT_REQUIRE(kNamespaces);       \
    OnHosts(count, name##_OnEach);   \
  }                                  \
  void name##_OnEach(Host& host)

bool OnUcx() { return configuration().backend == "ucx"; }

void PlugEth0(Host& host) {
  host.Plug("eth0", absl::StrCat("10.0.0.", host.number(), "/24"));
}

// Each side sends more than a packet, and gets the other's memory.
void Exercise(Host& host, Endpoint& endpoint) {
  ExpectConfiguredFabric(endpoint);
  Memory memory(256 * kKiB);
  FillPattern(memory.bytes(), host.number());
  ASSERT_OK(endpoint.Send(memory.handle().PackKey()));
  const RemoteKey key = Must(endpoint.UnpackKey(Must(endpoint.Recv()).bytes));
  std::string copy(key.size(), '\0');
  ASSERT_OK(endpoint.Get(copy, key.slice()));
  EXPECT_TRUE(HasPattern(copy, 3 - host.number()));
  host.Sync();
}

// Host 1 listens, and host 2 dials. The first gets an empty endpoint if the
// second gets an error.
absl::StatusOr<Endpoint> Call(Host& host, const std::string& listen,
                              const std::string& dial) {
  if (host.number() == 2) {
    host.Sync();
    absl::StatusOr<Endpoint> endpoint = Await(worker().Connect(dial));
    host.Swap(endpoint.ok() ? "connected" : "failed");
    return endpoint;
  }
  Listener listener = Must(worker().Listen(listen));
  Op<Endpoint> accept = listener.Accept();
  host.Sync();
  return host.Swap("")[1] == "connected" ? Must(std::move(accept)) : Endpoint();
}

void ExpectConnects(Host& host, const std::string& listen,
                    const std::string& dial) {
  Endpoint endpoint = Must(Call(host, listen, dial));
  Exercise(host, endpoint);
}

void ExpectRefused(Host& host, const std::string& listen,
                   const std::string& dial, std::string_view reason) {
  const absl::StatusOr<Endpoint> endpoint = Call(host, listen, dial);
  if (host.number() == 2) EXPECT_ERROR(endpoint, kUnavailable, reason);
}

void ExpectInvitationsConnect(Host& host) {
  // Either side may be the one to dial.
  for (int round = 0; round < 6; ++round) {
    Invitation invitation = Must(worker().Invite());
    const std::vector<std::string> tickets = host.Swap(invitation.ticket());
    Endpoint endpoint = Must(invitation.Connect(tickets[2 - host.number()]));
    Exercise(host, endpoint);
  }
}

void ExpectWorks(absl::StatusOr<Group> joined, int size) {
  Group group = Must(std::move(joined));
  const std::string mine = std::to_string(group.rank());
  const auto all = Must(group.AllGather(mine, Patience()));
  for (int i = 0; i < size; ++i) EXPECT_EQ(Must(all[i]), std::to_string(i));
  for (const absl::Status& closed : Must(group.Close())) EXPECT_OK(closed);
}

WEFT_HOSTS_TEST(2, BridgesThatLeadNowhereStopNoCall) {
  if (host.number() == 1) host.AddBridge();
  PlugEth0(host);
  if (host.number() == 2) host.AddBridge();
  for (int round = 0; round < 16; ++round) {
    worker() = Worker();
    ExpectConnects(host, "10.0.0.1:4711", "10.0.0.1:4711");
  }
  ExpectInvitationsConnect(host);
}

WEFT_HOSTS_TEST(2, AnInvitationFindsTheOneNetworkInCommon) {
  host.Plug("stray0", absl::StrCat("10.", host.number(), ".0.1/24"));
  PlugEth0(host);
  Shell("ip route add default dev stray0");  // Calls there get no answer.
  ExpectInvitationsConnect(host);
}

WEFT_HOSTS_TEST(2, AnInterfacesSecondAddressAnswers) {
  PlugEth0(host);
  Shell(absl::StrCat("ip address add 10.0.0.1", host.number(), "/24 dev eth0"));
  ExpectConnects(host, "10.0.0.11:4711", "10.0.0.11:4711");
  ExpectConnects(host, "*:4712", "10.0.0.11:4712");
}

// Forwards one call, as a published port does.
void Relay(const std::stop_token& stop, const PlainSocket& listener,
           const std::string& to) {
  const std::array<PlainSocket, 2> ends = {listener.Accept(),
                                           PlainSocket::Dial(to)};
  while (!stop.stop_requested()) {
    pollfd ready[] = {{ends[0].get(), POLLIN, 0}, {ends[1].get(), POLLIN, 0}};
    poll(ready, 2, /*timeout=*/10);
    for (const int from : {0, 1}) {
      if (ready[from].revents == 0) continue;
      const std::string bytes = ends[from].Receive();
      if (bytes.empty()) return;
      ends[1 - from].Send(bytes);
    }
  }
}

WEFT_HOSTS_TEST(2, OneForwardedPortIsEnough) {
  PlugEth0(host);
  const PlainSocket port = PlainSocket::Listen("0.0.0.0:8000");
  std::jthread relay;
  if (host.number() == 1) {
    relay = std::jthread(Relay, std::cref(port), "127.0.0.1:4711");
  }
  // The vendors' libraries make TCP connections of their own.
  configuration().backend != "tcp"
      ? ExpectRefused(host, "127.0.0.1:4711", "10.0.0.1:8000", "a relay")
      : ExpectConnects(host, "127.0.0.1:4711", "10.0.0.1:8000");
}

WEFT_HOSTS_TEST(2, HostsWithNoIpv4Talk) {
  WEFT_REQUIRE(kIpv6);
  host.Plug("eth0", absl::StrCat("fd00::", host.number(), "/64"));
  if (OnUcx()) {
    return ExpectRefused(host, "[fd00::1]:4711", "[fd00::1]:4711", "IPv6");
  }
  ExpectConnects(host, "[fd00::1]:4711", "[fd00::1]:4711");
  host.AddBridge();
  ExpectInvitationsConnect(host);
}

WEFT_HOSTS_TEST(2, EveryAddressOfANameIsTried) {
  PlugEth0(host);
  // One has no route, one does not answer and one refuses.
  host.Write("/etc/hosts",
             "192.0.2.1 store\n10.0.0.9 store\n10.0.0.2 store\n"
             "10.0.0.1 store\n");
  host.Write("/etc/host.conf", "multi on\n");
  ExpectConnects(host, "10.0.0.1:4711", "Store:4711");
}

WEFT_HOSTS_TEST(1, AnAddressThatHangsUpIsPassedOver) {
  PlugEth0(host);
  host.Write("/etc/hosts", "127.0.1.1 node1\n");
  TransportOptions confined = options();
  confined.interfaces = {"eth0"};
  Peer server(kUnconnected, [&](Party& test) {
    options() = confined;
    Listener listener = Must(worker().Listen("node1:4711"));
    test.Tell(listener.address());
    Endpoint endpoint = Must(listener.Accept());
    test.Sync();
  });
  const Endpoint endpoint = Must(worker().Connect(server.Hear()));
  EXPECT_EQ(endpoint.description().peer, "10.0.0.1:4711");
  server.Sync();
}

WEFT_HOSTS_TEST(1, Rule10_ASlowNameServerHoldsUpNothing) {
  PlugEth0(host);
  host.Write("/etc/resolv.conf",
             "nameserver 10.0.0.9\noptions timeout:2 attempts:1\n");
  options().connect_timeout = absl::Milliseconds(500);
  Op<Endpoint> slow = worker().Connect("slow.invalid:4711");
  Listener listener = Listen();
  const Op<Endpoint> accept = listener.Accept();
  const Endpoint other = Must(worker().Connect(listener.address()));
  EXPECT_FALSE(slow.done());
  EXPECT_ERROR(std::move(slow), kDeadlineExceeded, "name server");
}

WEFT_HOSTS_TEST(2, InterfacesThatAreNotAllowedCarryNothing) {
  PlugEth0(host);
  host.Plug("eth1", absl::StrCat("10.1.0.", host.number(), "/24"));
  host.Plug("eth2", absl::StrCat("10.2.0.", host.number(), "/24"));
  options().interfaces = {"eth0", host.number() == 1 ? "eth1" : "eth2"};
  ExpectRefused(host, "*:4711", "10.1.0.1:4711", "the route is over eth1");
  ExpectRefused(host, "*:4712", "10.2.0.1:4712", "does not allow");
  ExpectConnects(host, "*:4713", "10.0.0.1:4713");
}

// This host's packets then go to nobody, and nothing says so.
void CutEth0(Host& host) {
  Shell(absl::StrCat("ip neighbour replace 10.0.0.", 3 - host.number(),
                     " lladdr 02:00:00:00:00:09 dev eth0"));
}

WEFT_HOSTS_TEST(2, Rule9_ACutFailsBusyAndIdleLinksInTime) {
  PlugEth0(host);
  options().peer_timeout = absl::Seconds(3);
  Endpoint idle = Must(Call(host, "10.0.0.1:4711", "10.0.0.1:4711"));
  Endpoint busy = Must(Call(host, "10.0.0.1:4712", "10.0.0.1:4712"));
  CutEth0(host);
  host.Sync();
  const absl::Duration limit = options().peer_timeout + absl::Seconds(1);
  Op<void> idle_end = idle.WhenClosed().WithTimeout(limit);
  busy.Send(std::string(kMiB, 'x')).Detach();
  EXPECT_CODE(busy.WhenClosed().WithTimeout(limit), kUnavailable);
  EXPECT_CODE(std::move(idle_end), kUnavailable);
}

// Loopback's segments are 40 times as large, and its buffers start larger.
WEFT_HOSTS_TEST(2, Rule3_WhatIsSentToABusyHostOutlivesItsSender) {
  constexpr size_t kCount = 250;
  constexpr size_t kSize = 1000;
  PlugEth0(host);
  Endpoint endpoint = Must(Call(host, "10.0.0.1:4711", "10.0.0.1:4711"));
  host.Sync();
  if (host.number() == 1) {
    for (size_t i = 0; i < kCount; ++i) {
      ASSERT_OK(endpoint.Send(Pattern(kSize, i)));
    }
    worker() = Worker();
    return;
  }
  absl::SleepFor(absl::Milliseconds(500));
  endpoint.Send(Bytes()).Detach();  // It must not make TCP reset.
  for (size_t i = 0; i < kCount; ++i) {
    ASSERT_TRUE(Must(endpoint.Recv()).bytes == Pattern(kSize, i)) << i;
  }
}

void CutAfterAStall(Host& host) {
  PlugEth0(host);
  options().peer_timeout = absl::Seconds(5);
  Endpoint endpoint = Must(Call(host, "10.0.0.1:4711", "10.0.0.1:4711"));
  host.Sync();
  const absl::Duration stall = absl::Seconds(6);
  const absl::Duration limit = options().peer_timeout + absl::Seconds(1);
  if (host.number() == 2) {
    absl::SleepFor(stall);
    CutEth0(host);
    return absl::SleepFor(limit);
  }
  endpoint.Send(std::string(2 * kMiB, 'x')).Detach();
  ASSERT_OK(worker().Sleep(stall));
  ASSERT_OK(endpoint.status());  // A peer that only does not read is not dead.
  CutEth0(host);
  EXPECT_CODE(endpoint.WhenClosed().WithTimeout(limit), kUnavailable);
}

WEFT_TEST(Hosts, Rule9_ACutIsNoticedThoughThePeerHasLongStoppedReading) {
  WEFT_REQUIRE(kNamespaces);
  WEFT_REQUIRE(kBackoffLimit);
  OnHosts(2, CutAfterAStall);
}

WEFT_HOSTS_TEST(3, GroupsFormPastAnEarlierBridge) {
  host.AddBridge();
  PlugEth0(host);
  const int rank = host.number() - 1;
  ExpectWorks(JoinAtRoot(worker(), rank, 3, "10.0.0.1:4711"), 3);
  const auto all_gather = [&](std::string_view mine) {
    return host.Swap(std::string(mine));
  };
  ExpectWorks(JoinByAllGather(worker(), rank, 3, all_gather), 3);
}

// Runs `count` members on this host, from rank `first` on.
void JoinByEnvironment(int first, int count, int size) {
  const auto join = [size](int rank) {
    setenv("RANK", std::to_string(rank).c_str(), 1);
    setenv("WORLD_SIZE", std::to_string(size).c_str(), 1);
    setenv("MASTER_ADDR", "node1", 1);
    setenv("MASTER_PORT", "29500", 1);
    ExpectWorks(JoinFromEnvironment(worker(), {.timeout = Patience()}), size);
  };
  std::deque<Peer> members;
  for (int rank = first; rank < first + count; ++rank) {
    members.emplace_back(kUnconnected, [=](Party&) { join(rank); });
  }
}

// As Debian writes it, with the other hosts added.
void NameHosts(Host& host) {
  host.Write("/etc/hosts", host.number() == 1
                               ? "127.0.0.1 localhost\n127.0.1.1 node1\n"
                               : "127.0.1.1 node2\n10.0.0.1 node1\n");
}

WEFT_HOSTS_TEST(1, AGroupFormsAtANameThatMeansLoopback) {
  NameHosts(host);
  JoinByEnvironment(0, 3, 3);
  PlugEth0(host);
  JoinByEnvironment(0, 3, 3);
}

WEFT_HOSTS_TEST(2, AGroupFormsAtANameThatMeansLoopbackOnlyToItsRoot) {
  host.AddBridge();
  PlugEth0(host);
  NameHosts(host);
  JoinByEnvironment(host.number() == 1 ? 0 : 3, 3, 6);
  ExpectConnects(host, "node1:4711", "node1:4711");
}

}  // namespace
}  // namespace weft::testing
