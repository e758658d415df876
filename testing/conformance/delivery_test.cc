// What it means that an operation is done: contract rule 3.

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/testing/conformance/targets.h"
#include "weft/testing/harness.h"
#include "weft/transport/scope.h"
#include "weft/transport/task.h"
#include "weft/transport/when_any.h"

namespace weft::testing {
namespace {

using namespace std::string_literals;

// What a link holds for a peer that is not progressing, and what a message
// takes of that beyond its bytes.
constexpr size_t kHolds = 256 * kKiB;
constexpr size_t kOverhead = 32;

void SendEach(Endpoint& endpoint, size_t count, size_t size) {
  for (size_t i = 0; i < count; ++i) {
    const std::string message = Pattern(size, i);
    ASSERT_OK(endpoint.Send(message).Wait(Patience()));
  }
}

void ExpectEach(Endpoint& endpoint, size_t count, size_t size) {
  for (size_t i = 0; i < count; ++i) {
    ASSERT_TRUE(Must(endpoint.Recv()).bytes == Pattern(size, i)) << i;
  }
}

// The sender does what a return from main does, while the reader is busy.
void ExpectArrivalAfterExit(size_t count, size_t size) {
  Peer peer([=](Party& test) {
    test.SyncIdle();
    SendEach(test.endpoint(), count, size);
    test.endpoint() = Endpoint();
    worker() = Worker();
    test.SyncIdle();
  });
  peer.SyncIdle();
  absl::SleepFor(absl::Milliseconds(100));
  // These reach the sender as it goes, and must not make TCP reset.
  for (int i = 0; i < 4; ++i) peer->Send("unread"s).Detach();
  ExpectEach(peer.endpoint(), count, size);
  EXPECT_CODE(peer->Recv(), kUnavailable);
  peer.Sync();
}

WEFT_TEST(Delivery, Rule3_FortySmallMessagesOutliveTheirWorker) {
  ExpectArrivalAfterExit(40, 64);
}

WEFT_TEST(Delivery, Rule3_AHundredKilobytesOutliveTheirWorker) {
  ExpectArrivalAfterExit(1, 100'000);
}

WEFT_TEST(Delivery, Rule3_AMebibyteOutlivesItsWorker) {
  ExpectArrivalAfterExit(1, kMiB);
}

// Sends until one waits, to a peer that is not progressing. Then it is the
// sender's turn not to. Gives the number that were done.
size_t ExpectArrivalWithoutTheSender(size_t size) {
  options().window = 64 * kMiB;
  Peer peer([size](Party& test) {
    const size_t count = std::stoul(test.HearIdle());
    ExpectEach(test.endpoint(), count, size);
    test.Sync();
  });
  const absl::Duration wait =
      absl::Milliseconds(configuration().emulated ? 2000 : 300);
  size_t count = 0;
  for (;; ++count) {
    Op<void> send = peer->Send(Pattern(size, count));
    if (send.WaitFor(wait)) {
      ASSERT_OK(std::move(send));
    } else {
      std::move(send).Detach();
      break;
    }
  }
  peer.Tell(std::to_string(count));
  peer.SyncIdle();
  return count;
}

WEFT_TEST(Delivery, Rule3_SmallSendsThatAreDoneNeedNoMoreProgress) {
  const size_t count = ExpectArrivalWithoutTheSender(64);
  // On RDMA, UCX counts sends, not bytes: see docs/platforms.md.
  const bool counts_sends =
      configuration().backend == "ucx" && configuration().rdma;
  EXPECT_GE(count, counts_sends ? 128 : kHolds / (64 + kOverhead));
}

WEFT_TEST(Delivery, Rule10_EveryLinkHoldsItsShareForABusyPeer) {
  EXPECT_GE(ExpectArrivalWithoutTheSender(4 * kKiB - kOverhead),
            kHolds / (4 * kKiB));
}

// More than it holds at once, and in sizes that divide none of its buffers.
WEFT_TEST(Delivery, Rule10_ALinkHoldsBytesAgainAndAgain) {
  static constexpr size_t kRounds = 4;
  static constexpr size_t kCount = 101;
  static constexpr size_t kSize = 1001;
  Peer peer([](Party& test) {
    for (size_t round = 0; round < kRounds; ++round) {
      test.SyncIdle();
      ExpectEach(test.endpoint(), kCount, kSize);
      ASSERT_OK(test->Send(Bytes()));
    }
  });
  for (size_t round = 0; round < kRounds; ++round) {
    SendEach(peer.endpoint(), kCount, kSize);
    peer.SyncIdle();
    ASSERT_OK(peer->Recv());
  }
}

WEFT_PATH_TEST(Delivery, Rule4_WhatALinkHoldsStillFollowsEarlierPuts) {
  static constexpr uint64_t kRounds = 100;
  Peer peer([](Party& test) {
    Memory memory(kRounds * kKiB);
    test.Share(memory);
    test.SyncIdle();
    test.SyncIdle();
    for (uint64_t round = 0; round < kRounds; ++round) {
      ASSERT_OK(test->Recv());
      ASSERT_TRUE(HasPattern(memory.bytes(round * kKiB, kKiB), round));
    }
    test.Sync();
  });
  const RemoteKey key = peer.TakeKey();
  peer.Sync();
  for (uint64_t round = 0; round < kRounds; ++round) {
    const std::string page = Pattern(kKiB, round);
    ASSERT_OK(peer->PostPut(page, key.slice(round * kKiB, kKiB)));
    Op<void> send = peer->Send(Bytes());
    if (round == kRounds / 2) peer.Sync();
    send.WaitFor(absl::Milliseconds(round < kRounds / 2 ? 25 : 0));
    std::move(send).Detach();
  }
  peer.Sync();
}

WEFT_TEST(Delivery, Rule3_APackedSendIsNotDoneUntilItHasLeft) {
  Peer peer([](Party& test) {
    for (int way = 0; way < 4; ++way) {
      ExpectEach(test.endpoint(), 3, 8);
      test.Sync();
    }
  });
  for (int way = 0; way < 4; ++way) {
    std::vector<Op<void>> sends;
    for (int i = 0; i < 3; ++i) sends.push_back(peer->Send(Pattern(8, i)));
    if (way == 0) {
      while (!sends[2].done()) worker().WaitForEvents(Patience());
    } else if (way == 1) {
      ASSERT_OK(std::move(sends[2]).Take());
    } else if (way == 2) {
      Op<size_t> any = WhenAny(sends[2]);
      while (!any.done()) worker().Progress();
    } else {
      Scope scope(worker());
      for (Op<void>& send : sends) scope.Add(std::move(send));
      Op<void> join = scope.Join();
      while (!join.done()) worker().Progress();
    }
    peer.SyncIdle();
  }
}

WEFT_TEST(Delivery, Rule3_WhatATaskHasAwaitedLeavesThoughItThenBlocks) {
  Peer peer([](Party& test) {
    ExpectEach(test.endpoint(), 3, 8);
    test.Sync();
  });
  const auto send = [](Peer& peer) -> Task<void> {
    for (int i = 0; i < 3; ++i) EXPECT_OK(co_await peer->Send(Pattern(8, i)));
    peer.SyncIdle();
  };
  ASSERT_OK(Spawn(worker(), send(peer)));
}

WEFT_TEST(Delivery, Rule1_APackedSendsTimeoutEndsWithIt) {
  Peer peer([](Party& test) { ExpectEach(test.endpoint(), 3, 8); });
  std::vector<Op<void>> sends;
  for (int i = 0; i < 3; ++i) {
    sends.push_back(peer->Send(Pattern(8, i)).WithTimeout(Patience() / 400));
  }
  for (Op<void>& send : sends) StatusOf(std::move(send)).IgnoreError();
  ASSERT_OK(worker().Sleep(Patience() / 200));
}

WEFT_TEST(Delivery, Rule3_AStringThatTimedOutCostsNoEarlierSendAtADrop) {
  options().window = 32 * kMiB;
  Peer peer([](Party& test) {
    test.SyncIdle();
    test.SyncIdle();
    ExpectEach(test.endpoint(), 6, 30'000);
    test.Sync();
  });
  peer.Sync();
  SendEach(peer.endpoint(), 6, 30'000);
  EXPECT_CODE(
      peer->Send(std::string(16 * kMiB, 'x')).Wait(absl::Milliseconds(50)),
      kDeadlineExceeded);
  peer.endpoint() = Endpoint();
  peer.SyncIdle();
  peer.Sync();
}

WEFT_TEST(Delivery, Rule11_TwoThatLeaveAtOnceDoNotWaitForEachOther) {
  options().close_timeout = 2 * Patience();
  const auto leave = [](Party& other) {
    other.SyncIdle();
    SendEach(other.endpoint(), 40, kKiB);
    other.SyncIdle();
    const absl::Time start = absl::Now();
    worker() = Worker();
    EXPECT_LT(absl::Now() - start, Patience());
  };
  Peer peer(leave);
  leave(peer);
}

WEFT_TEST(Delivery, Rule11_NothingLingersForAPeerThatHasItAll) {
  options().close_timeout = 2 * Patience();
  Peer peer([](Party& test) {
    ExpectEach(test.endpoint(), 40, 64);
    test.SyncIdle();
    test.SyncIdle();
  });
  SendEach(peer.endpoint(), 40, 64);
  peer.Sync();
  const absl::Time start = absl::Now();
  worker() = Worker();
  EXPECT_LT(absl::Now() - start, Patience());
  peer.SyncIdle();
}

WEFT_TEST(Delivery, Rule11_AWorkerLingersNoLongerThanTheCloseTimeout) {
  options().close_timeout = absl::Milliseconds(200);
  Peer peer([](Party& test) {
    test.SyncIdle();
    test.SyncIdle();
  });
  peer.Sync();
  const std::string message = Pattern(kKiB, 1);
  for (int i = 0; i < 1500; ++i) peer->Send(message).Detach();
  Settle();
  const absl::Time start = absl::Now();
  worker() = Worker();
  EXPECT_LT(absl::Now() - start, absl::Seconds(5));
  peer.SyncIdle();
}

// Each step ends in its own call where it can, and nothing else progresses.
WEFT_PATH_TEST(Delivery, Rule3_NothingKeepsEndingOkOnADeadPeer) {
  WEFT_REQUIRE(kProcesses);
  options().peer_timeout = absl::Seconds(2);
  constexpr size_t kWays = 6;
  Peer peer([](Party& test) {
    Memory memory(64 * kKiB);
    std::vector<Endpoint> endpoints;
    for (size_t way = 0; way < kWays; ++way) {
      endpoints.push_back(test.NewEndpoint());
      test.Tell(memory.handle().PackKey());
    }
    test.Sync();
    test.Sync();
  });
  std::vector<Endpoint> endpoints;
  std::vector<RemoteKey> keys;
  std::vector<Worker> workers;  // So that none's progress helps the next.
  for (size_t way = 0; way < kWays; ++way) {
    endpoints.push_back(peer.NewEndpoint());
    keys.push_back(Must(endpoints.back().UnpackKey(peer.Hear())));
    workers.push_back(std::exchange(worker(), Worker()));
  }
  const Memory local(64 * kKiB);
  peer.SyncIdle();
  peer.Kill();
  absl::SleepFor(absl::Milliseconds(150));
  const auto step = [&](size_t way) -> absl::Status {
    Endpoint& endpoint = endpoints[way];
    const RemoteSlice remote = keys[way].slice();
    const Piece piece = {local.slice(), remote};
    if (way == 0) return StatusOf(endpoint.Put(local.slice(), remote));
    if (way == 1) return StatusOf(endpoint.Get(local.slice(), remote));
    if (way == 2) return StatusOf(endpoint.GetBatch({&piece, 1}));
    if (way == 3) return StatusOf(endpoint.FetchAdd(remote.subslice(0, 8), 1));
    if (way == 4) return StatusOf(endpoint.Send(Bytes()));
    endpoint.PostPut(local.slice(), remote).IgnoreError();
    return StatusOf(endpoint.Flush());
  };
  for (size_t way = 0; way < kWays; ++way) {
    if (way != 3 || PeerIsOnHost()) EXPECT_CODE(step(way), kUnavailable);
  }
}

}  // namespace
}  // namespace weft::testing
