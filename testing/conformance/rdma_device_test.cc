// What needs both backends and an RDMA device: the fallback, and locked memory.

#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "weft/testing/conformance/targets.h"
#include "weft/testing/harness.h"

namespace weft::testing {
namespace {

constexpr char kNowhere[] = "/nonexistent/libucp.so.0";

// The harness asserts that both sides are on verbs and on the native path.
void ExpectFallsBackToVerbs(const std::string& cause) {
  options().backend = "auto";
  Peer peer(Target(64 * kKiB));
  EXPECT_TRUE(Contains(transport().reason(), cause));
  const RemoteKey key = peer.TakeKey();
  const Memory copy(key.size());
  ASSERT_OK(peer->Get(copy.slice(), key.slice()));
  EXPECT_TRUE(HasPattern(copy.bytes(), kTargetSeed));
  peer.Sync();
}

WEFT_TEST(Fallback, AutoTakesVerbsWhenUcxIsNotInstalled) {
  options().ucx.library = kNowhere;
  ExpectFallsBackToVerbs(kNowhere);
}

WEFT_TEST(Fallback, AutoTakesVerbsWhenUcxHasOnlyTcp) {
  options().ucx.config = {{"TLS", "tcp"}};
  ExpectFallsBackToVerbs("RDMA");
}

WEFT_TEST(Fallback, AutoKeepsUcxWhenItHasRdma) {
  options().backend = "auto";
  EXPECT_EQ(Must(CreateTransport(options()))->backend(), "ucx");
}

// UCX then has no TCP, which the suite's configuration leaves it.
WEFT_TEST(Backends, BothWorkWithRequireRdma) {
  options().require_rdma = true;
  for (const char* backend : {"ucx", "verbs"}) {
    options().backend = backend;
    const std::unique_ptr<Transport> own = Must(CreateTransport(options()));
    Worker alone = Must(own->CreateWorker());
    Listener listener = Must(alone.Listen(configuration().host + ":0"));
    const Op<Endpoint> accept = listener.Accept();
    EXPECT_TRUE(Must(alone.Connect(listener.address())).description().rdma);
  }
}

WEFT_TEST(Fallback, NamedBackendNeverFallsBack) {
  options().backend = "ucx";
  options().ucx.library = kNowhere;
  EXPECT_ERROR(CreateTransport(options()), kUnavailable, kNowhere);
}

WEFT_TEST(Fallback, FilterThatMatchesNothingSaysWhyEachDeviceWasPassedOver) {
  options().backend = "auto";
  options().devices.min_gbps = 1e6;
  const absl::Status status = CreateTransport(options()).status();
  ASSERT_FALSE(ListDevices().empty());
  for (const Device& device : ListDevices()) {
    EXPECT_ERROR(status, kUnavailable, device.name);
  }
}

WEFT_TEST(Backends, Rule6_RefuseEachOthersKeysAndTickets) {
  Peer peer([](Party& test) { ExpectUsable(test.endpoint()); });
  TransportOptions other = options();
  other.backend = "ucx";
  const std::unique_ptr<Transport> ucx = Must(CreateTransport(other));
  const MemoryHandle handle = Must(ucx->Allocate(8, Access::kRead));
  EXPECT_ERROR(peer->UnpackKey(handle.PackKey()), kInvalidArgument, "backend");
  Worker ucx_worker = Must(ucx->CreateWorker());
  const Invitation theirs = Must(ucx_worker.Invite());
  EXPECT_ERROR(Must(worker().Invite()).Connect(theirs.ticket()),
               kInvalidArgument, "backend");
  ExpectUsable(peer.endpoint());
}

WEFT_TEST(Backends, Rule9_DiallingTheOtherOneWithoutASchemeIsAnError) {
  const auto cross = [](Party& other) {
    Listener listener = Listen();
    const Op<Endpoint> accept = listener.Accept();
    const std::string address = listener.address();
    other.Tell(address.substr(address.find("://") + 3));
    const absl::Status status = StatusOf(worker().Connect(other.Hear()));
    EXPECT_TRUE(absl::IsUnavailable(status) || absl::IsPermissionDenied(status))
        << status;
    other.Sync();
    EXPECT_FALSE(accept.done());
  };
  Peer peer(kUnconnected, cross);
  options().backend = "ucx";
  Node::Current().transport = Must(CreateTransport(options()));
  cross(peer);
}

// Root is exempt from the limit.
void BecomeAnOrdinaryUser() {
  const rlimit limit = {8 * kMiB, 8 * kMiB};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  if (geteuid() != 0) return;
  constexpr uid_t kNobody = 65534;
  ASSERT_EQ(setuid(kNobody), 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // A change of user clears it.
}

WEFT_TEST(LockedMemory, DefaultLimitHolds64Endpoints) {
  BecomeAnOrdinaryUser();
  const auto talk = [](Party& other) {
    std::vector<Endpoint> endpoints(64);
    for (Endpoint& endpoint : endpoints) endpoint = other.NewEndpoint();
    for (Endpoint& endpoint : endpoints) {
      endpoint.Send(Pattern(64 * kKiB, 1)).Detach();
    }
    for (Endpoint& endpoint : endpoints) {
      EXPECT_TRUE(Must(endpoint.Recv()).bytes == Pattern(64 * kKiB, 1));
    }
    other.Sync();
  };
  Peer peer(kUnconnected, talk);
  talk(peer);
}

void ExpectErrorNamesTheLimitItsValueAndTheSize(const char* backend) {
  BecomeAnOrdinaryUser();
  options().backend = backend;
  const std::unique_ptr<Transport> own = Must(CreateTransport(options()));
  std::vector<std::byte> buffer(64 * kMiB);
  for (const absl::Status& status :
       {own->Allocate(buffer.size(), Access::kReadWrite).status(),
        own->Register(buffer, Access::kReadWrite).status()}) {
    EXPECT_ERROR(status, kResourceExhausted, "RLIMIT_MEMLOCK");
    EXPECT_ERROR(status, kResourceExhausted, std::to_string(8 * kMiB));
    EXPECT_ERROR(status, kResourceExhausted, std::to_string(64 * kMiB));
  }
  ASSERT_OK(own->Allocate(64 * kKiB, Access::kReadWrite));
}

WEFT_TEST(LockedMemory, ErrorNamesTheLimitOnVerbs) {
  ExpectErrorNamesTheLimitItsValueAndTheSize("verbs");
}

WEFT_TEST(LockedMemory, ErrorNamesTheLimitOnUcx) {
  ExpectErrorNamesTheLimitItsValueAndTheSize("ucx");
}

}  // namespace
}  // namespace weft::testing
