// How operations end: contract rule 1.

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

constexpr absl::Duration kMoment = absl::Milliseconds(5);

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

}  // namespace
}  // namespace weft::testing
