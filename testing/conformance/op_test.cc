// How operations end, and how they are cancelled: contract rules 1 and 5.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/testing/conformance/targets.h"
#include "weft/testing/harness.h"

namespace weft::testing {
namespace {

using namespace std::string_literals;

constexpr absl::Duration kMoment = absl::Milliseconds(5);

void SendAfterSync(Party& test) {
  test.Sync();
  ASSERT_OK(test->Send("late"s));
}

WEFT_PATH_TEST(Op, Rule1_CallbackRunsOnceAndNeverInsideTheCall) {
  Peer peer(Target(8));
  const RemoteKey key = peer.TakeKey();
  int succeeded = 0, refused = 0;
  peer->PutObject(uint64_t{1}, key.slice()).Then([&](absl::Status status) {
    EXPECT_OK(status);
    ++succeeded;
  });
  peer->PutObject(uint64_t{1}, key.slice(1, 8)).Then([&](absl::Status status) {
    EXPECT_CODE(status, kOutOfRange);
    ++refused;
  });
  EXPECT_EQ(succeeded + refused, 0);
  ProgressUntil([&] { return succeeded + refused >= 2; });
  Settle();
  EXPECT_EQ(succeeded, 1);
  EXPECT_EQ(refused, 1);
  peer.Sync();
}

WEFT_PATH_TEST(Op, Rule1_CallbacksMayChainWithoutGrowingTheStack) {
  Peer peer(Target(8));
  const RemoteKey key = peer.TakeKey();
  size_t left = Scaled(2'000, 200'000);
  bool inside = false;
  std::function<void(absl::Status)> next = [&](const absl::Status& status) {
    ASSERT_OK(status);
    ASSERT_FALSE(std::exchange(inside, true));
    if (--left > 0) peer->PutObject(uint64_t{left}, key.slice()).Then(next);
    inside = false;
  };
  next(absl::OkStatus());
  ProgressUntil([&] { return left == 0; });
  EXPECT_EQ(Must(peer->GetObject<uint64_t>(key.slice())), 1u);
  peer.Sync();
}

WEFT_TEST(Op, Rule1_WaitInACallbackIsAnError) {
  bool ran = false;
  worker().Sleep(absl::ZeroDuration()).Then([&](const absl::Status&) {
    EXPECT_ERROR(worker().Sleep(kMoment).Wait(), kFailedPrecondition, "Wait");
    EXPECT_EQ(worker().Progress(), 0);
    ran = true;
  });
  ProgressUntil([&] { return ran; });
}

WEFT_TEST(Op, PollingAloneFinishesIt) {
  Peer peer(SendAfterSync);
  Op<Message> receive = peer->Recv();
  peer.SyncIdle();
  const absl::Time deadline = absl::Now() + Patience();
  while (!receive.done() && absl::Now() < deadline) worker().Progress();
  EXPECT_EQ(Must(std::move(receive).Take()).bytes, "late");
}

WEFT_TEST(Op, WaitForNeverCancels) {
  Peer peer(SendAfterSync);
  Op<Message> receive = peer->Recv();
  EXPECT_FALSE(receive.WaitFor(kMoment));
  peer.Sync();
  EXPECT_EQ(Must(std::move(receive)).bytes, "late");
}

WEFT_TEST(Op, EarliestTimeoutHolds) {
  const absl::Duration never = 2 * Patience();
  EXPECT_CODE(worker().Sleep(never).WithTimeout(kMoment).WithTimeout(never),
              kDeadlineExceeded);
  EXPECT_CODE(worker().Sleep(never).WithTimeout(never).WithTimeout(kMoment),
              kDeadlineExceeded);
  EXPECT_OK(worker().Sleep(kMoment).WithTimeout(never));
}

WEFT_TEST(Cancel, Rule5_ReceivesLoseNothing) {
  Peer peer(SendAfterSync);
  std::string buffer(4, '\0');
  EXPECT_CODE(peer->Recv().Wait(kMoment), kDeadlineExceeded);
  EXPECT_CODE(peer->Peek().WithTimeout(kMoment), kDeadlineExceeded);
  Op<MessageInfo> receive = peer->RecvInto(buffer);
  receive.Cancel();
  EXPECT_TRUE(receive.done());
  EXPECT_CODE(std::move(receive), kCancelled);
  peer.Sync();
  EXPECT_EQ(Must(peer->Recv()).bytes, "late");
  EXPECT_TRUE(IsZero(buffer));
}

WEFT_TEST(Cancel, Rule5_FinishedOperationKeepsItsResult) {
  Peer peer(SendAfterSync);
  peer.Sync();
  Op<Message> receive = peer->Recv();
  ASSERT_TRUE(receive.WaitFor(Patience()));
  receive.Cancel();
  EXPECT_EQ(Must(std::move(receive)).bytes, "late");
}

WEFT_TEST(Cancel, Rule5_HalfFilledRecvAllTakesNothing) {
  Peer peer([](Party& test) {
    test.Sync();
    ASSERT_OK(test->StreamSend("half"s));
    ASSERT_OK(test->Send(Bytes()));
    test.Sync();
    ASSERT_OK(test->StreamSend("rest"s));
  });
  std::string dropped(8, '\0'), whole(8, '\0');
  Op<void> receive = peer->StreamRecvAll(dropped);
  peer.Sync();
  ASSERT_OK(peer->Recv());
  Settle();
  receive.Cancel();
  FillPattern(dropped, 1);
  peer.Sync();
  ASSERT_OK(peer->StreamRecvAll(whole));
  EXPECT_EQ(whole, "halfrest");
  EXPECT_TRUE(HasPattern(dropped, 1));
}

WEFT_TEST(Cancel, Rule5_SendThatHasNotStartedVanishes) {
  options().window = 4 * kKiB;
  Peer peer([](Party& test) {
    test.Sync();
    EXPECT_EQ(Must(test->Recv()).tag, Tag{1});
    EXPECT_EQ(Must(test->Recv()).tag, Tag{3});
  });
  Op<void> blocked = peer->Send(Pattern(64 * kKiB, 1), Tag{1});
  Op<void> cancelled = peer->Send("never"s, Tag{2});
  Op<void> last = peer->Send("last"s, Tag{3});
  EXPECT_CODE(std::move(cancelled).Take(), kCancelled);
  peer.Sync();
  ASSERT_OK(std::move(blocked));
  ASSERT_OK(std::move(last));
}

WEFT_TEST(Cancel, Rule5_HalfSentMessageAbortsTheEndpoint) {
  options().window = 4 * kKiB;
  Peer peer([](Party& test) {
    ASSERT_OK(test->Peek());
    test.Sync();
    test.Sync();
    EXPECT_CODE(test->Recv(), kUnavailable);
  });
  Op<void> send = peer->Send(Pattern(64 * kKiB, 1));
  peer.Sync();
  EXPECT_CODE(std::move(send).Take(), kCancelled);
  EXPECT_FALSE(peer->status().ok());
  peer.Sync();
}

// The peer serves nothing between the test's first Sync and its second, then
// runs `resumed`, and leaves at the third.
Peer::Function PausingTarget(void (*resumed)(Party&) = [](Party&) {}) {
  return [resumed](Party& test) {
    Memory memory(kMiB);
    FillPattern(memory.bytes(), kTargetSeed);
    test.Share(memory);
    test.SyncIdle();
    test.SyncIdle();
    resumed(test);
    test.Sync();
    test->Abort();  // A cancelled transfer may still be on its way.
    EXPECT_TRUE(HasPattern(memory.bytes(), kTargetSeed));
  };
}

WEFT_PATH_TEST(Cancel, Rule5_DroppedGetAndReceivesNeverWrite) {
  Peer peer(PausingTarget([](Party& test) {
    // These fail where the cancelled get has had to abort the endpoint.
    StatusOf(test->Send("message"s)).IgnoreError();
    StatusOf(test->StreamSend("stream"s)).IgnoreError();
    test.Sync();
  }));
  const RemoteKey key = peer.TakeKey();
  const Memory registered(kMiB), plain(kMiB), received(64);
  peer.Sync();
  {
    const Op<MessageInfo> message = peer->RecvInto(received.bytes(0, 32));
    const Op<size_t> stream = peer->StreamRecv(received.bytes(32, 32));
    const Op<void> get = peer->Get(registered.slice(), key.slice());
    const Op<void> get_plain = peer->Get(plain.bytes(), key.slice());
    worker().Progress();
  }
  FillPattern(registered.bytes(), 1);
  FillPattern(plain.bytes(), 2);
  peer.Sync();
  peer.Sync();
  Settle();
  EXPECT_TRUE(HasPattern(registered.bytes(), 1));
  EXPECT_TRUE(HasPattern(plain.bytes(), 2));
  EXPECT_TRUE(IsZero(received.bytes()));
  if (key.path() != Path::kNative) EXPECT_OK(peer->status());
  peer.Sync();
}

WEFT_PATH_TEST(Cancel, Rule5_DroppedPutNeverReadsItsBufferAgain) {
  Peer peer(PausingTarget());
  const RemoteKey key = peer.TakeKey();
  const Memory source(key.size());
  FillPattern(source.bytes(), kTargetSeed);
  peer.Sync();
  {
    const Op<void> put = peer->Put(source.slice(), key.slice());
  }
  FillPattern(source.bytes(), 1);
  peer.Sync();
  Settle();
  peer.Sync();
}

WEFT_PATH_TEST(Cancel, Rule5_ObjectsAndAtomicsLeaveTheEndpointUsable) {
  Peer peer(PausingTarget([](Party& test) { ExpectUsable(test.endpoint()); }));
  const RemoteKey key = peer.TakeKey();
  uint64_t same;
  FillPattern({&same, 8}, kTargetSeed);
  peer.Sync();
  peer->GetObject<uint64_t>(key.slice(0, 8)).Cancel();
  peer->PutObject(same, key.slice(0, 8)).Cancel();
  peer->FetchAdd(key.slice(8, 8), 0).Cancel();
  peer->Flush().Cancel();
  peer.Sync();
  EXPECT_EQ(Must(peer->GetObject<uint64_t>(key.slice(0, 8))), same);
  ASSERT_OK(peer->Flush());
  ExpectUsable(peer.endpoint());
  peer.Sync();
}

WEFT_TEST(Cancel, Rule5_RunsNoUserCode) {
  Peer peer(PausingTarget());
  const RemoteKey key = peer.TakeKey();
  const Memory into(key.size());
  peer.Sync();
  bool ran = false;
  Op<void> get = peer->Get(into.slice(), key.slice());
  peer->Flush().Then([&](const absl::Status&) { ran = true; });
  get.Cancel();
  EXPECT_FALSE(ran);
  peer.Sync();
  ProgressUntil([&] { return ran; });
  peer.Sync();
}

}  // namespace
}  // namespace weft::testing
