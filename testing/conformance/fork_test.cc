// What a forked child inherits: contract rule 12.

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/testing/conformance/targets.h"
#include "weft/testing/harness.h"
#include "weft/testing/usage.h"
#include "weft/transport/memory_pool.h"
#include "weft/transport/scope.h"
#include "weft/transport/worker_thread.h"

namespace weft::testing {
namespace {

using namespace std::string_literals;

// AddressSanitizer's allocator stays locked in a child if another thread was
// in it, as one that has just started often is.
std::unique_ptr<Activity> ForkWhenQuiet(std::function<void()> function) {
  const absl::Time deadline = absl::Now() + Patience();
  while (RunningThreadCount() > 1 && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(1));
  }
  return StartProcess(std::move(function));
}

// A child abandons what it inherits, so it is not checked for leaks.
void InAChild(const std::function<void()>& function) {
  const std::unique_ptr<Activity> child = ForkWhenQuiet([&] {
    function();
    _exit(0);
  });
  EXPECT_EQ(child->Join(), "");
}

WEFT_PATH_TEST(Fork, Rule12_InheritedObjectsAreInertAndTheirEndHarmsNothing) {
  WEFT_REQUIRE(kProcesses);
  Peer peer([](Party& test) {
    Memory theirs(8);
    test.Share(theirs);
    const RemoteKey key = test.TakeKey();
    const RemoteKey granted = test.TakeKey();
    const std::string address = test.Hear();
    ASSERT_OK(test->PutObject(uint64_t{1}, key.slice()));
    ASSERT_OK(test->PutObject(uint64_t{2}, granted.slice()));
    ASSERT_OK(test->Send("still heard"s));
    ASSERT_OK(worker().Connect(address));
    test.Sync();
  });
  RemoteKey key = peer.TakeKey();
  Memory memory(8);
  Grant grant = Must(peer->GrantAccess(memory.slice(), Access::kWrite));
  peer.Share(memory);
  peer.Share(grant);
  Listener listener = Listen();
  MemoryPool pool = Must(MemoryPool::Create(transport(), kMiB, Access::kRead));
  PoolBuffer buffer = Must(pool.Allocate(8));
  WorkerThread thread =
      Must(WorkerThread::Start(Must(transport().CreateWorker())));
  Op<Message> receive = peer->Recv();
  Op<Endpoint> accept = listener.Accept();
  std::optional<Scope> scope(worker());
  scope->Add(worker().Sleep(Patience()));
  const Op<void> join = scope->Join();
  const int fd = worker().fd();

  InAChild([&] {
    EXPECT_EQ(fcntl(fd, F_GETFD), -1);
    EXPECT_ERROR(peer->Send("from the child"s), kFailedPrecondition, "fork");
    EXPECT_CODE(peer->PutObject(uint64_t{3}, key.slice()), kFailedPrecondition);
    EXPECT_ERROR(std::move(receive), kFailedPrecondition, "fork");
    EXPECT_CODE(grant.Revoke(), kFailedPrecondition);
    EXPECT_CODE(pool.Allocate(8), kFailedPrecondition);
    EXPECT_CODE(thread.Run([](Worker&) {}), kFailedPrecondition);
    EXPECT_ERROR(transport().Allocate(8, Access::kRead), kFailedPrecondition,
                 "fork");
    EXPECT_ERROR(transport().CreateWorker(), kFailedPrecondition, "fork");
    EXPECT_EQ(Node::Current().worker.Progress(), 0);
    // As a return from main does.
    scope.reset();
    accept = {};
    thread = {};
    buffer = {};
    pool = {};
    listener = {};
    grant = {};
    memory.handle() = {};
    key = {};
    peer.endpoint() = {};
    Node::Current().worker = {};
    Node::Current().transport = nullptr;
  });

  peer.Tell(listener.address());
  EXPECT_EQ(Must(std::move(receive)).bytes, "still heard");
  const Endpoint second = Must(std::move(accept));
  EXPECT_EQ(Must(peer->GetObject<uint64_t>(key.slice())), 0u);
  peer.Sync();
}

WEFT_TEST(Fork, Rule12_AChildsOwnTransportWorksOrNamesTheFork) {
  WEFT_REQUIRE(kProcesses);
  Listener listener = Listen();
  const std::string address = listener.address();
  const bool works = configuration().backend == "tcp";
  const std::unique_ptr<Activity> child = ForkWhenQuiet([&] {
    const auto own = CreateTransport(options());
    if (!works) return EXPECT_ERROR(own, kFailedPrecondition, "fork");
    ASSERT_OK(own);
    Worker worker = Must((*own)->CreateWorker());
    Endpoint parent = Must(worker.Connect(address));
    ExpectUsable(parent);
  });
  if (works) {
    Endpoint endpoint = Must(listener.Accept());
    ExpectUsable(endpoint);
  }
  EXPECT_EQ(child->Join(), "");
}

WEFT_TEST(Guest, Rule12_ForkedChildHidesNoAbortAndHoldsNoPort) {
  WEFT_REQUIRE(kProcesses);
  Peer peer([](Party& test) {
    EXPECT_CODE(test->WhenClosed(), kUnavailable);
    test.Sync();
  });
  Listener listener = Listen();
  const std::string address = listener.address();
  const std::unique_ptr<Activity> child =
      StartProcess([] { absl::SleepFor(2 * Patience()); });
  peer->Abort();
  listener = Listener();
  ASSERT_OK(worker().Listen(address));
  peer.Sync();
  kill(child->pid(), SIGKILL);
  child->Join();
}

}  // namespace
}  // namespace weft::testing
