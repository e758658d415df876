// Listeners, and whom they let in.

#include <algorithm>
#include <cstddef>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/testing/conformance/connecting.h"
#include "weft/testing/conformance/targets.h"
#include "weft/testing/harness.h"
#include "weft/testing/plain_socket.h"
#include "weft/testing/usage.h"

namespace weft::testing {
namespace {

using namespace std::string_literals;

WEFT_TEST(Listener, RefusesATakenAddress) {
  Listener listener = Listen();
  const std::string address = WithoutScheme(listener.address());
  EXPECT_ERROR(worker().Listen(address), kUnavailable, address);
  ExpectConnects(listener, address);
}

WEFT_TEST(Listener, PortCanBeUsedAgainAtOnce) {
  Listener listener = Listen();
  const std::string address = listener.address();
  ExpectConnects(listener, address);
  listener = Listener();
  listener = Must(worker().Listen(address));
  ExpectConnects(listener, address);
}

WEFT_TEST(Listener, CallersWaitUntilTheyAreAccepted) {
  Listener listener = Listen();
  std::vector<Op<Endpoint>> calls(4);
  for (Op<Endpoint>& call : calls) call = worker().Connect(listener.address());
  Settle();
  for (const Op<Endpoint>& call : calls) EXPECT_FALSE(call.done());
  std::vector<Endpoint> accepted(calls.size());
  for (Endpoint& endpoint : accepted) endpoint = Must(listener.Accept());
  for (Op<Endpoint>& call : calls) ASSERT_OK(Must(std::move(call)).status());
}

WEFT_TEST(Listener, EachAcceptLetsOneCallerIn) {
  Listener listener = Listen();
  std::vector<Op<Endpoint>> calls(5);
  for (Op<Endpoint>& call : calls) call = worker().Connect(listener.address());
  Settle();
  const auto connected = [&] {
    return std::ranges::count_if(calls,
                                 [](const auto& call) { return call.done(); });
  };
  std::vector<Endpoint> accepted;
  for (int count = 1; count <= 2; ++count) {
    accepted.push_back(Must(listener.Accept()));
    ProgressUntil([&] { return connected() >= count; });
    Settle();
    EXPECT_EQ(connected(), count);
  }
  // Those who have given up are passed over.
  calls.clear();
  Settle();
  ExpectConnects(listener, listener.address());
}

WEFT_TEST(Listener, Rule9_ShortageOfDescriptorsIsNamedOnBothSides) {
  WEFT_REQUIRE(kSockets);
  Peer peer(kUnconnected, [](Party& test) {
    worker();
    const std::string address = test.Hear();
    EXPECT_ERROR(worker().Connect(address), kResourceExhausted, "ulimit -n");
    test.Sync();
  });
  Listener listener = Listen();
  const Op<Endpoint> accept = listener.Accept();
  const DescriptorHoard hoard(/*spare=*/0);
  EXPECT_ERROR(worker().Connect(listener.address()), kResourceExhausted,
               "ulimit -n");
  EXPECT_ERROR(transport().CreateWorker(), kResourceExhausted, "ulimit -n");
  peer.Tell(listener.address());
  peer.Sync();
}

WEFT_TEST(Listener, Rule5_CancelledAcceptLeavesItWorking) {
  Listener listener = Listen();
  EXPECT_CODE(listener.Accept().Wait(absl::Milliseconds(1)), kDeadlineExceeded);
  ExpectConnects(listener, listener.address());
}

WEFT_TEST(Listener, Rule11_DestructorCancelsAccept) {
  Listener listener = Listen();
  Op<Endpoint> accept = listener.Accept();
  listener = Listener();
  EXPECT_CODE(std::move(accept), kCancelled);
}

WEFT_TEST(Listener, Rule11_DestructorTurnsWaitingCallersAway) {
  options().connect_timeout = 2 * Patience();
  Listener listener = Listen();
  Op<Endpoint> call = worker().Connect(listener.address());
  Settle();
  listener = Listener();
  // Which of the two depends on whether the call had been seen yet.
  const absl::Status status = StatusOf(std::move(call));
  EXPECT_TRUE(absl::IsPermissionDenied(status) || absl::IsUnavailable(status))
      << status;
}

PlainSocket Stray(const Listener& listener, const std::string& greeting) {
  PlainSocket stray = PlainSocket::Dial(listener.address());
  stray.Send(greeting);
  return stray;
}

WEFT_TEST(Listener, Rule13_StraysNeverReachAccept) {
  WEFT_REQUIRE(kSockets);
  Listener listener = Listen();
  Op<Endpoint> accept = listener.Accept();
  {
    const PlainSocket hangs_up = Stray(listener, "");
  }
  const PlainSocket silent = Stray(listener, "");
  const PlainSocket browser =
      Stray(listener, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
  // UCX's own listener aborts on this.
  const PlainSocket small = Stray(listener, "\1"s + std::string(63, '\0'));
  Settle();
  ASSERT_FALSE(accept.done());
  Endpoint dialled = Must(worker().Connect(listener.address()));
  Endpoint accepted = Must(std::move(accept));
  ExpectJoined(dialled, accepted);
}

WEFT_TEST(Listener, Rule13_StraysHoldNothingForLong) {
  WEFT_REQUIRE(kSockets);
  options().connect_timeout = absl::Milliseconds(100);
  options().peer_timeout = absl::Seconds(1);
  Listener listener = Listen();
  const Op<Endpoint> accept = listener.Accept();
  const size_t descriptors = OpenDescriptors().size();
  const PlainSocket silent = Stray(listener, "");
  const PlainSocket hesitant = Stray(listener, "x");
  const PlainSocket browser =
      Stray(listener, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
  Settle();
  {
    // As when there are so many that they have used the descriptors up.
    const DescriptorHoard hoard(/*spare=*/0);
    ProgressUntil([&] {
      return silent.Dropped() && hesitant.Dropped() && browser.Dropped();
    });
  }
  // The strays' own ends are in this process.
  ProgressUntil([&] { return OpenDescriptors().size() <= descriptors + 3; });
  EXPECT_FALSE(accept.done());
}

WEFT_TEST(Listener, Rule11_MayDieAtAnyMomentOfACall) {
  const size_t rounds = std::max<size_t>(Scaled(100, 20'000), 100);
  for (size_t round = 0; round < rounds; ++round) {
    Listener listener = Listen();
    Op<Endpoint> call = worker().Connect(listener.address());
    call.WaitFor(absl::Microseconds(round % 20 * 25));
    listener = Listener();
    const absl::Status status = StatusOf(std::move(call));
    ASSERT_TRUE(absl::IsPermissionDenied(status) || absl::IsUnavailable(status))
        << status;
    if (WorkerKeepsClosedQueuePairs() && round % 200 == 199) {
      Node::Current().worker = Worker();
    }
  }
}

// Each side stops at every step of the opening, with a pause before and after
// in which a backend's own thread can act.
WEFT_TEST(Listener, Rule11_EitherSideMayGiveUpAtAnyStepOfAnOpening) {
  std::mt19937 random(1);
  Worker other;
  const auto pause = [&] {
    if (random() % 2 == 0) absl::SleepFor(absl::Microseconds(random() % 300));
  };
  for (size_t round = 0; round < Scaled(400, 20'000); ++round) {
    if (!other || (WorkerKeepsClosedQueuePairs() && round % 100 == 0)) {
      Node::Current().worker = Worker();
      other = Must(transport().CreateWorker());
    }
    Listener listener = Listen();
    Op<Endpoint> accept = listener.Accept();
    Op<Endpoint> call = other.Connect(listener.address());
    for (size_t steps = round % 20; steps > 0; --steps) {
      (steps % 2 == 0 ? worker() : other).Progress();
      pause();
    }
    if (random() % 2 == 0) {
      call.Cancel();
    } else {
      listener = Listener();
    }
    pause();
    ProgressUntil([&] {
      other.Progress();
      return call.done();
    });
    const absl::Status status = StatusOf(std::move(call));
    ASSERT_FALSE(absl::IsDeadlineExceeded(status)) << status;
  }
}

WEFT_TEST(Listener, Rule9_ShortageAtAnyStepOfAnOpeningDoesNoLastingHarm) {
  WEFT_REQUIRE(kSockets);
  Worker other = Must(transport().CreateWorker());
  const auto progress = [&](int steps) {
    for (; steps > 0; --steps) {
      (steps % 2 == 0 ? worker() : other).Progress();
      absl::SleepFor(absl::Microseconds(100));
    }
  };
  for (int round = 0; round < 48; ++round) {
    Worker& listening = round % 2 == 0 ? worker() : other;
    Worker& calling = round % 2 == 0 ? other : worker();
    for (const bool shortage : {true, false}) {
      Listener listener = Must(listening.Listen(configuration().host + ":0"));
      const Op<Endpoint> accept = listener.Accept();
      Op<Endpoint> call = calling.Connect(listener.address());
      if (shortage) {
        progress(round / 2);
        // One side can open a socket, which the other then cannot accept.
        const DescriptorHoard hoard(/*spare=*/1);
        progress(10);
        continue;
      }
      ProgressUntil([&] {
        other.Progress();
        return call.done();
      });
      ASSERT_OK(StatusOf(std::move(call)));
    }
  }
}

WEFT_TEST(Listener, Rule11_LeavesNoEventForAnotherWorkersSockets) {
  WEFT_REQUIRE(kSockets);
  Worker other = Must(transport().CreateWorker());
  for (size_t round = 0; round < Scaled(20, 2'000); ++round) {
    Listener listener = Listen();
    const PlainSocket silent = Stray(listener, "");
    ASSERT_OK(worker().Sleep(absl::Milliseconds(1)));
    listener = Listener();
    // These take the descriptors that have just been closed.
    std::vector<Listener> heirs;
    for (int heir = 0; heir < 3; ++heir) {
      ASSERT_OK(other.Sleep(absl::Microseconds(300)));
      heirs.push_back(Must(other.Listen(configuration().host + ":0")));
    }
    ProgressUntil([&] {
      worker().Progress();
      return silent.Dropped();
    });
  }
}

WEFT_TEST(Admission, ShowsTheCallerAndAccepts) {
  Listener listener = Listen();
  Op<Endpoint> call = worker().Connect(listener.address());
  ConnectionRequest request = Must(listener.NextRequest());
  EXPECT_TRUE(request.peer().starts_with(configuration().host + ":"))
      << request.peer();
  EXPECT_FALSE(call.done());
  Endpoint accepted = Must(std::move(request).Accept(worker()));
  Endpoint dialled = Must(std::move(call));
  ExpectJoined(dialled, accepted);
}

WEFT_TEST(Admission, RejectedOrDroppedCallerIsDenied) {
  Peer peer(kUnconnected, [](Party& test) {
    const std::string address = test.Hear();
    EXPECT_ERROR(worker().Connect(address), kPermissionDenied, "reject");
    EXPECT_ERROR(worker().Connect(address), kPermissionDenied, "reject");
    Endpoint admitted = Must(worker().Connect(address));
    ExpectUsable(admitted);
    test.Sync();
  });
  Listener listener = Listen();
  peer.Tell(listener.address());
  Must(listener.NextRequest()).Reject();
  {
    const ConnectionRequest dropped = Must(listener.NextRequest());
  }
  Endpoint admitted = Must(Must(listener.NextRequest()).Accept(worker()));
  ExpectUsable(admitted);
  peer.Sync();
}

WEFT_TEST(Admission, CallerThatHasGoneIsUnavailable) {
  Listener listener = Listen();
  Op<Endpoint> call = worker().Connect(listener.address());
  ConnectionRequest request = Must(listener.NextRequest());
  call.Cancel();
  Settle();
  EXPECT_CODE(std::move(request).Accept(worker()), kUnavailable);
}

WEFT_TEST(Admission, Rule11_RequestMayOutliveItsListenerAndWorker) {
  Listener listener = Listen();
  const Op<Endpoint> call = worker().Connect(listener.address());
  ConnectionRequest request = Must(listener.NextRequest());
  listener = Listener();
  worker() = Worker();
  EXPECT_CODE(std::move(request).Accept(worker()), kUnavailable);
}

}  // namespace
}  // namespace weft::testing
