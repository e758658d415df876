// The ways to finish an operation: tasks, promises, WhenAny and scopes.

#include "weft/transport/task.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "weft/testing/harness.h"
#include "weft/testing/usage.h"
#include "weft/transport/promise.h"
#include "weft/transport/scope.h"
#include "weft/transport/when_any.h"

// Each lambda that is a coroutine here outlives its tasks.
// NOLINTBEGIN(cppcoreguidelines-avoid-capturing-lambda-coroutines)
namespace weft::testing {
namespace {

Op<void> Never() { return worker().Sleep(absl::InfiniteDuration()); }
Op<void> Yield() { return worker().Sleep(absl::ZeroDuration()); }

template <class T>
Task<T> Give(T value) {
  co_return value;
}

// The frame holds `alive`, so a weak_ptr tells when it is gone.
Task<void> Hold(std::shared_ptr<int> alive, Op<void> op) {
  (co_await std::move(op)).IgnoreError();
  ADD_FAILURE() << "The task resumed, with " << *alive;
}

Task<void> Throw() {
  EXPECT_OK(co_await Yield());
  throw std::runtime_error("thrown on purpose");
}

WEFT_TEST(Task, StartsFromProgressAndReportsOneStatus) {
  bool started = false;
  const auto task = [&]() -> Task<void> {
    started = true;
    co_return;
  };
  Op<void> op = Spawn(worker(), task());
  EXPECT_FALSE(started);
  ASSERT_OK(std::move(op));
  EXPECT_TRUE(started);

  Op<void> status = Spawn(worker(), Give(absl::DataLossError("lost")));
  EXPECT_ERROR(std::move(status), kDataLoss, "lost");
  Op<int> value = Spawn(worker(), Give(absl::StatusOr<int>(7)));
  EXPECT_EQ(Must(std::move(value)), 7);
  EXPECT_EQ(*Must(Spawn(worker(), Give(std::make_unique<int>(8)))), 8);
  EXPECT_CODE(Spawn(worker(), Task<int>()), kFailedPrecondition);
}

Task<absl::Status> Echo(Endpoint& peer) {
  for (;;) {
    absl::StatusOr<Message> message = co_await peer.Recv();
    if (!message.ok()) co_return message.status();
    const absl::Status sent = co_await peer.Send(std::move(message->bytes));
    if (!sent.ok()) co_return sent;
  }
}

WEFT_TEST(Task, ServesAConnection) {
  Peer peer([](Party& test) {
    for (const size_t size : {size_t{0}, size_t{1}, 300 * kKiB}) {
      ASSERT_OK(test->Send(Pattern(size, 1)));
      EXPECT_TRUE(Must(test->Recv()).bytes == Pattern(size, 1));
    }
    ASSERT_OK(test->Close());
  });
  EXPECT_CODE(Spawn(worker(), Echo(peer.endpoint())), kOutOfRange);
}

[[gnu::noinline]] uintptr_t StackDepth() {
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
}

Task<size_t> Descend(size_t levels) {
  if (levels == 0) co_return 0;
  co_return 1 + co_await Descend(levels - 1);
}

// This file is built without optimisation, where g++ makes no tail calls.
WEFT_TEST(Task, AMillionAwaitsDoNotGrowTheStack) {
  const size_t count = configuration().emulated ? 20'000 : 1'000'000;
  const auto task = [&]() -> Task<void> {
    const uintptr_t depth = StackDepth();
    Scope idle(worker());
    size_t ended = 0;
    for (size_t i = 0; i < count; ++i) {
      const absl::Status status = co_await idle.Join();
      ended += status.ok() ? 1 : 0;
      ended += co_await Give(1);
    }
    for (int i = 0; i < 1000; ++i) EXPECT_OK(co_await Yield());
    EXPECT_EQ(ended, 2 * count);
    EXPECT_EQ(StackDepth(), depth);
  };
  ASSERT_OK(Spawn(worker(), task()));
  EXPECT_EQ(Must(Spawn(worker(), Descend(count / 10))), count / 10);
}

Task<absl::Status> ReadInto(Endpoint& peer, MutableBytes into) {
  co_return co_await peer.StreamRecvAll(into);
}

WEFT_TEST(Task, CancelReachesEveryOperationThatItHolds) {
  Peer peer([](Party& test) {
    test.Sync();
    ASSERT_OK(test->StreamSend(Pattern(64, 1)));
    ASSERT_OK(test->Send(Pattern(64, 2)));
  });
  std::string stream(64, '\0');
  std::string message(64, '\0');
  const auto task = [&]() -> Task<absl::Status> {
    const Op<MessageInfo> beside = peer->RecvInto(message);
    co_return co_await ReadInto(peer.endpoint(), stream);
  };
  Op<void> cancelled = Spawn(worker(), task());
  Settle();
  cancelled.Cancel();
  EXPECT_CODE(std::move(cancelled).Take(), kCancelled);
  {
    const Op<void> dropped = Spawn(worker(), task());
    Settle();
  }
  EXPECT_CODE(Spawn(worker(), task()).WithTimeout(absl::Milliseconds(10)),
              kDeadlineExceeded);

  peer.Sync();
  EXPECT_TRUE(HasPattern(Must(peer->Recv()).bytes, 2));
  EXPECT_TRUE(IsZero(stream));
  EXPECT_TRUE(IsZero(message));
  ASSERT_OK(peer->StreamRecvAll(stream));
  EXPECT_TRUE(HasPattern(stream, 1));
}

WEFT_TEST(Task, CancelledWhileDueNeverResumes) {
  const auto alive = std::make_shared<int>();
  Spawn(worker(), Hold(alive, Yield())).Cancel();
  EXPECT_EQ(alive.use_count(), 1);

  // Posted functions run in order: the first makes the task due.
  auto [promise, awaited] = MakePromise<void>(worker());
  Op<void> op = Spawn(worker(), Hold(alive, std::move(awaited)));
  Settle();
  promise.Set(absl::OkStatus());
  worker().Post([&] { op.Cancel(); });
  Settle();
  EXPECT_EQ(alive.use_count(), 1);
}

WEFT_TEST(Task, ThatDropsItsOwnOpStopsAtItsNextAwait) {
  const auto alive = std::make_shared<int>();
  Op<void> self;
  int steps = 0;
  const auto task = [&](std::shared_ptr<int> held) -> Task<void> {
    self = {};
    steps += 1 + *held;
    Op<void> ready;
    (co_await std::move(ready)).IgnoreError();
    ++steps;
  };
  self = Spawn(worker(), task(alive));
  Settle();
  EXPECT_EQ(steps, 1);
  EXPECT_EQ(alive.use_count(), 1);

  const auto returns = [&]() -> Task<absl::Status> {
    self.Cancel();
    co_return absl::OkStatus();
  };
  self = Spawn(worker(), returns());
  Settle();
  EXPECT_CODE(std::move(self), kCancelled);
}

WEFT_TEST(Task, ADyingWorkerEndsAllThatWaits) {
  const auto alive = std::make_shared<int>();
  Op<void> waiting = Spawn(worker(), Hold(alive, Never()));
  Spawn(worker(), Hold(alive, Never())).Detach();
  Settle();
  Op<void> unstarted = Spawn(worker(), Hold(alive, Never()));
  auto [promise, promised] = MakePromise<int>(worker());
  Op<size_t> any = WhenAny(promised);
  Scope scope(worker());
  scope.Add(Never());
  Op<void> join = scope.Join();

  worker() = Worker();
  EXPECT_EQ(alive.use_count(), 1);
  promise.Set(1);
  EXPECT_ERROR(std::move(waiting), kCancelled, "worker was destroyed");
  EXPECT_CODE(std::move(unstarted), kCancelled);
  EXPECT_CODE(std::move(any), kCancelled);
  EXPECT_CODE(std::move(promised), kCancelled);
  EXPECT_CODE(std::move(join), kCancelled);
}

WEFT_TEST(Task, AnExceptionReachesTheCallerOrEndsTheOp) {
  const auto catcher = []() -> Task<std::string> {
    try {
      co_await Throw();
    } catch (const std::runtime_error& error) {
      co_return error.what();
    }
    co_return "nothing";
  };
  EXPECT_EQ(Must(Spawn(worker(), catcher())), "thrown on purpose");
  EXPECT_ERROR(Spawn(worker(), Throw()), kUnknown, "threw an exception");
}

WEFT_TEST(Promise, WakesASleepingWorkerFromAnotherThread) {
  auto [promise, op] = MakePromise<std::string>(worker());
  const std::jthread setter([promise = std::move(promise)]() mutable {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    promise.Set("first");
    promise.Set("second");
  });
  EXPECT_EQ(Must(std::move(op)), "first");
}

WEFT_TEST(Promise, EitherHalfMayGoFirst) {
  Op<void> broken = MakePromise<void>(worker()).second;
  EXPECT_ERROR(std::move(broken), kCancelled, "without a result");

  const auto value = std::make_shared<int>();
  MakePromise<std::shared_ptr<int>>(worker()).first.Set(value);
  Settle();
  EXPECT_EQ(value.use_count(), 1);

  auto [promise, op] = MakePromise<int>(worker());
  promise.Set(1);
  op.Cancel();
  Settle();
  EXPECT_CODE(std::move(op), kCancelled);
}

WEFT_TEST(WhenAny, LeavesTheRestPending) {
  Peer peer([](Party& test) {
    test.Sync();
    ASSERT_OK(test->Send(std::string("late")));
  });
  Op<Message> message = peer->Recv();
  Op<void> tick = worker().Sleep(absl::Milliseconds(5));
  EXPECT_EQ(Must(WhenAny(message, tick)), 1u);
  EXPECT_TRUE(WhenAny(message, tick).done());
  ASSERT_OK(std::move(tick));

  EXPECT_CODE(WhenAny(message).WithTimeout(absl::Milliseconds(5)),
              kDeadlineExceeded);
  EXPECT_FALSE(message.done());
  peer.Sync();
  EXPECT_EQ(Must(std::move(message)).bytes, "late");
}

WEFT_TEST(WhenAny, MayReplaceOneThatIsPending) {
  Op<void> op = Never();
  Op<size_t> any = WhenAny(op);
  any = WhenAny(op);
  op.Cancel();
  EXPECT_EQ(Must(std::move(any)), 0u);
}

WEFT_TEST(WhenAny, AnyNumberMayShareAnOperation) {
  Op<void> shared = Never();
  Op<void> other = Never();
  std::vector<Op<size_t>> all;
  for (int i = 0; i < 4; ++i) all.push_back(WhenAny(other, shared));
  all.erase(all.begin() + 1);
  bool called = false;
  std::move(shared)
      .WithTimeout(absl::ZeroDuration())
      .Then([&](const absl::Status&) { called = true; });
  for (Op<size_t>& any : all) EXPECT_EQ(Must(std::move(any)), 1u);
  EXPECT_TRUE(called);
}

WEFT_TEST(WhenAny, AWatchedOperationMayBeDetachedOrDropped) {
  const auto round = [] {
    Op<void> detached = worker().Sleep(absl::ZeroDuration());
    Op<void> dropped = Never();
    Op<size_t> first = WhenAny(detached);
    Op<size_t> second = WhenAny(dropped);
    std::move(detached).Detach();
    dropped = {};
    ASSERT_OK(std::move(first));
    ASSERT_OK(std::move(second));
  };
  round();
  const int64_t before = LiveHeapBytes();
  for (int i = 0; i < 1000; ++i) round();
  EXPECT_LT(LiveHeapBytes() - before, 16 << 10);
}

WEFT_TEST(WhenAny, DrainsAListInTheOrderOfEnding) {
  std::vector<Op<void>> ops;
  for (int i = 0; i < 20; ++i) ops.push_back(Never());
  for (size_t i = ops.size(); i > 0; i -= 2) {
    Op<size_t> any = WhenAny(ops);
    ops[i - 1].Cancel();
    ops[i - 2].Cancel();
    EXPECT_EQ(Must(std::move(any)), i - 1);
    ops[i - 1] = {};
    EXPECT_EQ(Must(WhenAny(ops)), i - 2);
    ops[i - 2] = {};
  }
  EXPECT_CODE(WhenAny(ops), kFailedPrecondition);
}

WEFT_TEST(Scope, JoinWaitsForAllAndReportsTheFirstFailureOnce) {
  Scope scope(worker());
  auto [promise, slow] = MakePromise<int>(worker());
  scope.Add(std::move(slow));
  scope.Add(Spawn(worker(), Give(absl::DataLossError("first"))));
  scope.Add(Spawn(worker(), Give(absl::AbortedError("second"))));
  EXPECT_EQ(scope.pending(), 3u);
  Settle();
  EXPECT_CODE(scope.Join().WithTimeout(absl::Milliseconds(5)),
              kDeadlineExceeded);
  EXPECT_EQ(scope.pending(), 1u);

  promise.Set(1);
  EXPECT_ERROR(scope.Join(), kDataLoss, "first");
  EXPECT_EQ(scope.pending(), 0u);
  EXPECT_OK(scope.Join());
}

WEFT_TEST(Scope, CancelsOnAnEarlyReturnAndOnAnException) {
  const auto alive = std::make_shared<int>();
  Op<void> join;
  const auto task = [&](bool throws) -> Task<void> {
    Scope scope(worker());
    scope.Add(Spawn(worker(), Hold(alive, Never())));
    join = scope.Join();
    if (throws) co_await Throw();
  };
  for (const bool throws : {false, true}) {
    EXPECT_EQ(Await(Spawn(worker(), task(throws))).ok(), !throws);
    EXPECT_EQ(alive.use_count(), 1);
    EXPECT_CODE(std::exchange(join, {}), kCancelled);
  }
}

WEFT_PATH_TEST(Scope, RunScopeFinishesTransfersOnEveryExit) {
  constexpr size_t kPart = 64 * kKiB;
  Peer peer([](Party& test) {
    Memory source(2 * kPart);
    FillPattern(source.bytes(), 1);
    test.Share(source);
    test.Sync();
  });
  const RemoteKey key = peer.TakeKey();
  Memory into(2 * kPart);

  const ScopeResult result = RunScope(worker(), [&](Scope& scope) {
    scope.Add(peer->Get(into.slice(0, kPart), key.slice(0, kPart)));
    scope.Add(peer->Get(into.slice(0, 1), key.slice(2 * kPart, 1)));
    return absl::AbortedError("early");
  });
  EXPECT_ERROR(result.function, kAborted, "early");
  EXPECT_CODE(result.operations, kOutOfRange);
  EXPECT_TRUE(HasPattern(into.bytes(0, kPart), 1));

  const auto throws = [&](Scope& scope) -> absl::Status {
    scope.Add(peer->Get(into.slice(kPart, kPart), key.slice(kPart, kPart)));
    throw std::runtime_error("thrown on purpose");
  };
  EXPECT_THROW(static_cast<void>(RunScope(worker(), throws)),
               std::runtime_error);
  EXPECT_TRUE(HasPattern(into.bytes(), 1));
  peer.Sync();
}

WEFT_TEST(Scope, RunScopeCancelsWhenItCannotWait) {
  const auto alive = std::make_shared<int>();
  const auto stuck = [&](Scope& scope) {
    scope.Add(Spawn(worker(), Hold(alive, Never())));
    return absl::OkStatus();
  };
  EXPECT_CODE(RunScope(worker(), stuck, absl::Milliseconds(5)).operations,
              kDeadlineExceeded);
  const auto nested = [&]() -> Task<absl::Status> {
    co_return RunScope(worker(), stuck).operations;
  };
  EXPECT_CODE(Spawn(worker(), nested()), kFailedPrecondition);
  EXPECT_EQ(alive.use_count(), 1);
}

WEFT_TEST(Scope, RunManualScopeReportsWhatWasLeft) {
  for (const bool joins : {true, false}) {
    const ScopeResult result = RunManualScope(worker(), [&](Scope& scope) {
      scope.Add(Yield());
      scope.Add(Yield());
      return joins ? Await(scope.Join()) : absl::OkStatus();
    });
    EXPECT_OK(result.function);
    EXPECT_OK(result.operations);
    EXPECT_EQ(result.left_pending, joins ? 0u : 2u);
    EXPECT_EQ(result.ok(), joins);
  }
}

}  // namespace
}  // namespace weft::testing
// NOLINTEND(cppcoreguidelines-avoid-capturing-lambda-coroutines)
