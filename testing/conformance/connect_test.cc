// Addresses, and calls to a listener.

#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/testing/conformance/connecting.h"
#include "weft/testing/conformance/targets.h"
#include "weft/testing/harness.h"

namespace weft::testing {
namespace {

using namespace std::string_literals;

WEFT_TEST(Connect, AddressHasSchemeHostAndChosenPort) {
  const std::string address = Listen().address();
  const std::string prefix =
      configuration().backend + "://" + configuration().host + ":";
  ASSERT_TRUE(address.starts_with(prefix)) << address;
  EXPECT_GT(std::stoi(address.substr(prefix.size())), 0);
}

WEFT_TEST(Connect, SchemeIsOptionalAndOneWorkerMayHoldBothEnds) {
  Listener listener = Listen();
  ExpectConnects(listener, WithoutScheme(listener.address()));
}

WEFT_TEST(Connect, Rule9_AcceptorMaySendFirst) {
  Peer peer([](Party& test) { EXPECT_EQ(Must(test->Recv()).bytes, "hello"); });
  ASSERT_OK(peer->Send("hello"s));
}

WEFT_TEST(Connect, Rule9_BothWaysAtOnce) {
  const auto cross = [](Party& other) {
    Listener listener = Listen();
    other.Tell(listener.address());
    Op<Endpoint> accept = listener.Accept();
    Endpoint dialled = Must(worker().Connect(other.Hear()));
    Endpoint accepted = Must(std::move(accept));
    ExpectConfiguredFabric(dialled);
    ASSERT_OK(dialled.Send("from the dialler"s));
    EXPECT_EQ(Must(accepted.Recv()).bytes, "from the dialler");
    other.Sync();
  };
  Peer peer(kUnconnected, cross);
  cross(peer);
}

WEFT_TEST(Connect, Rule9_ClosedPortIsUnavailableAndNamed) {
  const std::string address = Listen().address();
  EXPECT_ERROR(worker().Connect(address), kUnavailable, WithoutScheme(address));
  Listener listener = Listen();
  ExpectConnects(listener, listener.address());
}

WEFT_TEST(Connect, Rule9_TimesOutIfNobodyAccepts) {
  options().connect_timeout = absl::Milliseconds(200);
  const Listener listener = Listen();
  const absl::Time start = absl::Now();
  EXPECT_ERROR(
      Within(options().connect_timeout, worker().Connect(listener.address())),
      kDeadlineExceeded, "connect_timeout");
  EXPECT_GE(absl::Now() - start, options().connect_timeout);
}

WEFT_TEST(Connect, Rule9_TimesOutOnAStoppedListener) {
  WEFT_REQUIRE(kProcesses);
  Peer peer(kUnconnected, [](Party& test) {
    Listener listener = Listen();
    const Op<Endpoint> accept = listener.Accept();
    test.Tell(listener.address());
    test.Sync();
  });
  options().connect_timeout = absl::Milliseconds(200);
  const std::string address = peer.Hear();
  peer.Stop();
  EXPECT_CODE(Within(options().connect_timeout, worker().Connect(address)),
              kDeadlineExceeded);
  peer.Resume();
  peer.Sync();
}

WEFT_TEST(Connect, RefusesAnAddressThatItsBackendCannotServe) {
  const Listener listener = Listen();
  // Every built-in listener has a socket, which is all that tcp needs.
  const std::string& own = configuration().backend;
  const std::string other = own == "tcp"   ? "pigeon"
                            : own == "ucx" ? "verbs"
                                           : "ucx";
  const std::string address = other + "://" + WithoutScheme(listener.address());
  EXPECT_ERROR(worker().Connect(address), kFailedPrecondition, other);
  EXPECT_ERROR(worker().Listen(address), kFailedPrecondition, other);
}

WEFT_TEST(Connect, ListensAndDialsOnAnyLoopbackAddress) {
  if (!options().interfaces.empty()) options().interfaces.emplace_back("lo");
  for (const std::string host : {"127.0.1.1", "LocalHost"}) {
    Listener listener = Must(worker().Listen(host + ":0"));
    const std::string address = listener.address();
    ExpectConnects(listener, host + address.substr(address.rfind(':')));
  }
}

WEFT_TEST(Connect, RefusesMalformedAddresses) {
  const std::string host = configuration().host;
  for (const std::string& address :
       {""s, ":"s, host, host + ":", host + ":65536", host + ":-1", host + ":x",
        host + ":0x", "[::1"s, "[::1]"s, "[::1]0"s,
        configuration().backend + "://"}) {
    SCOPED_TRACE(address);
    EXPECT_ERROR(worker().Listen(address), kInvalidArgument, address);
    EXPECT_ERROR(worker().Connect(address), kInvalidArgument, address);
  }
}

WEFT_TEST(Connect, Ipv6Works) {
  WEFT_REQUIRE(kIpv6);
  if (!options().interfaces.empty()) options().interfaces.emplace_back("lo");
  absl::StatusOr<Listener> listener = worker().Listen("[::1]:0");
  ASSERT_OK(listener);
  EXPECT_TRUE(Contains(listener->address(), "://[::1]:"));
  ExpectConnects(*listener, listener->address());
}

}  // namespace
}  // namespace weft::testing
