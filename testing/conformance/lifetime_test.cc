// Destruction in any order, and what is left afterwards: contract rule 11.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "weft/testing/conformance/targets.h"
#include "weft/testing/harness.h"
#include "weft/testing/usage.h"

namespace weft::testing {
namespace {

using namespace std::string_literals;

WEFT_TEST(Lifetime, Rule11_EmptyOwnersRefusePolitely) {
  Worker no_worker;
  Endpoint no_endpoint;
  EXPECT_CODE(Op<void>().Wait(), kFailedPrecondition);
  EXPECT_CODE(no_worker.Listen("127.0.0.1:0"), kFailedPrecondition);
  EXPECT_CODE(no_worker.Sleep(absl::ZeroDuration()), kFailedPrecondition);
  EXPECT_EQ(no_worker.Progress(), 0);
  EXPECT_CODE(Listener().Accept(), kFailedPrecondition);
  EXPECT_CODE(Invitation().Connect(""), kFailedPrecondition);
  EXPECT_CODE(ConnectionRequest().Accept(worker()), kFailedPrecondition);
  EXPECT_CODE(no_endpoint.Send("x"s), kFailedPrecondition);
  EXPECT_CODE(no_endpoint.PostPut(LocalSlice(), {}), kFailedPrecondition);
  EXPECT_CODE(no_endpoint.UnpackKey(""), kFailedPrecondition);
  EXPECT_CODE(no_endpoint.Close(), kFailedPrecondition);
  EXPECT_CODE(no_endpoint.status(), kFailedPrecondition);
  EXPECT_CODE(Grant().Revoke(), kFailedPrecondition);
  no_endpoint.Fence();
  no_endpoint.Abort();
  EXPECT_EQ(MemoryHandle().size() + RemoteKey().size(), 0u);
}

WEFT_TEST(Lifetime, Rule1_DyingWorkerCancelsWhatIsPending) {
  Peer peer([](Party& test) { EXPECT_CODE(test->Recv(), kUnavailable); });
  Listener listener = Listen();
  Op<Endpoint> accept = listener.Accept();
  Op<void> sleep = worker().Sleep(absl::Hours(1));
  std::vector<absl::Status> results;
  peer->Recv().Then([&](const absl::StatusOr<Message>& message) {
    results.push_back(message.status());
  });
  worker() = Worker();
  ASSERT_EQ(results.size(), 1u);
  EXPECT_CODE(results[0], kCancelled);
  EXPECT_CODE(std::move(accept).Wait(), kCancelled);
  EXPECT_CODE(std::move(sleep).Wait(), kCancelled);
  EXPECT_CODE(peer->Send("x"s), kFailedPrecondition);
}

WEFT_TEST(Lifetime, Rule11_CallbackMayDestroyTheWorker) {
  Peer peer([](Party& test) { ASSERT_OK(test->Send("x"s)); });
  peer->Recv().Then([](const absl::StatusOr<Message>&) { worker() = {}; });
  EXPECT_CODE(worker().Sleep(Patience()).Wait(), kCancelled);
}

WEFT_PATH_TEST(Lifetime, Rule11_WorkersAndHandlesOutliveTheirTransport) {
  Peer peer(FilledTarget(64 * kKiB, /*seed=*/2));
  const Memory source(64 * kKiB);
  FillPattern(source.bytes(), 2);
  Node::Current().transport = nullptr;
  const RemoteKey key = peer.TakeKey();
  ASSERT_OK(peer->Put(source.slice(), key.slice()));
  peer.Sync();
}

WEFT_PATH_TEST(Lifetime, Rule11_KeyMayDieWhileItsTransfersArePending) {
  Peer peer(FilledTarget(4 * kMiB, /*seed=*/2));
  RemoteKey key = peer.TakeKey();
  const Memory source(key.size());
  FillPattern(source.bytes(), 2);
  Op<void> put = peer->Put(source.slice(), key.slice());
  key = RemoteKey();
  ASSERT_OK(std::move(put));
  peer.Sync();
}

WEFT_PATH_TEST(Lifetime, Rule11_AnyOrderOfDestructionWithWorkPending) {
  const size_t rounds = Scaled(20, 2'000);
  Peer peer(kUnconnected, [rounds](Party& test) {
    Memory memory(kMiB);
    for (size_t round = 0; round < rounds; ++round) {
      test.Connect();
      test.Share(memory);
      EXPECT_CODE(test->WhenClosed(), kUnavailable);
    }
  });
  std::string into(kMiB, '\0');
  for (size_t round = 0; round < rounds; ++round) {
    SCOPED_TRACE(round);
    peer.Connect();
    RemoteKey key = peer.TakeKey();
    Memory granted(4 * kKiB);
    Grant grant = Must(peer->GrantAccess(granted.slice(), Access::kRead));
    Listener listener = Listen();
    Op<Endpoint> call = worker().Connect(listener.address());
    Op<void> get = peer->Get(into, key.slice());
    int callbacks = 0;
    peer->Recv().Then([&](const absl::StatusOr<Message>&) { ++callbacks; });

    std::vector<std::function<void()>> ends = {
        [&] { Node::Current().transport = nullptr; },
        [&] { Node::Current().worker = {}; },
        [&] { peer.endpoint() = {}; },
        [&] { granted.handle() = {}; },
        [&] { key = {}; },
        [&] { grant = {}; },
        [&] { listener = {}; },
        [&] { call = {}; },
        [&] { get = {}; },
    };
    std::shuffle(ends.begin(), ends.end(), std::mt19937(round));
    for (const auto& end : ends) {
      end();
      Node::Current().worker.Progress();
    }
    EXPECT_EQ(callbacks, 1);
  }
}

// One connection that ends in each of four ways, with both ends on this worker.
void Churn(Listener& listener, Memory& memory) {
  for (const bool clean : {true, false}) {
    Op<Endpoint> call = worker().Connect(listener.address());
    Endpoint accepted = Must(Must(listener.NextRequest()).Accept(worker()));
    Endpoint dialled = Must(std::move(call));
    const RemoteKey key = Must(dialled.UnpackKey(memory.handle().PackKey()));
    ASSERT_EQ(PathName(key.path()), PathName(memory.path()));
    ASSERT_OK(dialled.PutObject(uint64_t{1}, key.slice()));
    ASSERT_OK(accepted.GrantAccess(memory.slice(), Access::kRead));
    if (clean) ASSERT_OK(dialled.Close());
    dialled = Endpoint();
    ASSERT_EQ(StatusOf(accepted.WhenClosed()).ok(), clean);
  }
  Op<Endpoint> rejected = worker().Connect(listener.address());
  Must(listener.NextRequest()).Reject();
  EXPECT_CODE(std::move(rejected), kPermissionDenied);

  Op<Endpoint> abandoned = worker().Connect(listener.address());
  const ConnectionRequest request = Must(listener.NextRequest());
  abandoned.Cancel();
}

WEFT_PATH_TEST(Lifetime, Rule11_ChurnLeaksNothing) {
  Memory memory(8);
  const size_t mappings_without_worker = SharedMappingCount();
  Listener listener = Listen();
  for (int round = 0; round < 3; ++round) Churn(listener, memory);
  Settle();
  const size_t descriptors = OpenDescriptors().size();
  const size_t mappings = SharedMappingCount();
  const int64_t heap = LiveHeapBytes();
  const int64_t vendors_heap = MallocBytes();
  for (size_t round = 0; round < Scaled(25, 1'250); ++round) {
    Churn(listener, memory);
  }
  Settle();
  ProgressUntil([&] { return OpenDescriptors().size() <= descriptors; });
  EXPECT_LE(LiveHeapBytes() - heap, 4096);  // A table may have grown.
  if (WorkerKeepsClosedQueuePairs()) {
    listener = Listener();
    Node::Current().worker = Worker();
    EXPECT_LE(SharedMappingCount(), mappings_without_worker);
  } else {
    ProgressUntil([&] { return SharedMappingCount() <= mappings; });
    WEFT_REQUIRE(kTidyLibrary);
    EXPECT_LE(MallocBytes() - vendors_heap, int64_t{16 * kKiB});
  }
}

void RunOutOfDescriptors(bool on_the_listener) {
  WEFT_REQUIRE(kProcesses);
  const auto play = [on_the_listener](Party& other, bool listens) {
    other.Connect();  // Whatever a first connection opens for good.
    BringUpAllRails(other);
    other.endpoint() = Endpoint();
    Listener listener = Listen();
    other.Tell(listener.address());
    const std::string address = other.Hear();
    Settle();
    const size_t descriptors = OpenDescriptors().size();
    for (size_t spare = 0; spare < 5; ++spare) {
      std::optional<DescriptorHoard> hoard;
      if (listens == on_the_listener) hoard.emplace(spare);
      other.Sync();
      Op<Endpoint> op = listens ? listener.Accept() : worker().Connect(address);
      // It may work, fail, or wait for its timeout.
      if (!listens) op.WaitFor(absl::Milliseconds(100));
      other.Sync();
    }
    // Calls that were given up may be waiting still.
    for (bool more = true; more;) {
      Op<Endpoint> stale = listener.Accept();
      Settle();
      more = stale.done();
    }
    other.Sync();
    Endpoint endpoint =
        Must(listens ? listener.Accept() : worker().Connect(address));
    ExpectUsable(endpoint);
    ASSERT_OK(endpoint.Close());
    endpoint = Endpoint();
    ProgressUntil([&] { return OpenDescriptors().size() <= descriptors; });
  };
  Peer peer(kUnconnected, [&](Party& test) { play(test, /*listens=*/false); });
  play(peer, /*listens=*/true);
}

WEFT_TEST(Lifetime, Rule9_CallerThatRunsOutOfDescriptorsRecovers) {
  RunOutOfDescriptors(/*on_the_listener=*/false);
}

WEFT_TEST(Lifetime, Rule9_ListenerThatRunsOutOfDescriptorsRecovers) {
  RunOutOfDescriptors(/*on_the_listener=*/true);
}

}  // namespace
}  // namespace weft::testing
