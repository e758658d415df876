// The event loop, threads, and being a good guest: contract rule 12.

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/testing/conformance/targets.h"
#include "weft/testing/harness.h"
#include "weft/testing/usage.h"

namespace weft::testing {
namespace {

using namespace std::string_literals;

// An event loop of the user's own, which has no timeout to hide a lost wake-up.
class EpollLoop {
 public:
  EpollLoop() {
    epoll_event event = {.events = EPOLLIN, .data = {}};
    EXPECT_EQ(epoll_ctl(epoll_, EPOLL_CTL_ADD, worker().fd(), &event), 0);
  }
  EpollLoop(const EpollLoop&) = delete;
  ~EpollLoop() { close(epoll_); }

  template <class T>
  Result<T> Finish(Op<T> op) {
    const absl::Time deadline = absl::Now() + Patience();
    for (worker().Progress(); !op.done(); worker().Progress()) {
      epoll_event event;
      if (worker().Arm() && !op.done()) {
        epoll_wait(epoll_, &event, 1,
                   static_cast<int>(absl::ToInt64Milliseconds(Patience())));
      }
      if (absl::Now() >= deadline) Fail("A wake-up was lost");
    }
    return std::move(op).Take();
  }

 private:
  int epoll_ = epoll_create1(EPOLL_CLOEXEC);
};

WEFT_TEST(Worker, PingPongThroughEpollMissesNoWakeUp) {
  options().peer_timeout = absl::InfiniteDuration();
  const auto play = [](Party& other, bool serves) {
    EpollLoop loop;
    std::mt19937 random(serves ? 1 : 2);
    if (serves) ASSERT_OK(loop.Finish(other->Send(Bytes(), Tag{0})));
    for (size_t round = 0; round < Scaled(3'000, 100'000); ++round) {
      ASSERT_EQ(Must(loop.Finish(other->Recv())).tag, Tag{round});
      const absl::Time gap = absl::Now() + absl::Microseconds(random() % 60);
      while (absl::Now() < gap) continue;
      const Tag next{serves ? round + 1 : round};
      ASSERT_OK(loop.Finish(other->Send(Bytes(), next)));
    }
  };
  Peer peer([play](Party& test) { play(test, /*serves=*/false); });
  play(peer, /*serves=*/true);
}

WEFT_PATH_TEST(Worker, LargeTransfersFinishThroughEpoll) {
  options().peer_timeout = absl::InfiniteDuration();
  Peer peer(FilledTarget(4 * kMiB, kTargetSeed));
  const RemoteKey key = peer.TakeKey();
  const Memory local(key.size());
  EpollLoop loop;
  ASSERT_OK(loop.Finish(peer->Get(local.slice(), key.slice())));
  ASSERT_OK(loop.Finish(peer->Put(local.slice(), key.slice())));
  ASSERT_OK(loop.Finish(peer->StreamSend(local.slice(0, options().window))));
  peer.Sync();
}

WEFT_TEST(Worker, TimersSignalTheDescriptorAndNeverEndEarly) {
  const absl::Duration nap = absl::Milliseconds(20);
  const absl::Time start = absl::Now();
  ASSERT_OK(EpollLoop().Finish(worker().Sleep(nap)));
  EXPECT_GE(absl::Now() - start, nap);
  EXPECT_FALSE(worker().Sleep(absl::ZeroDuration()).done());
}

WEFT_TEST(Worker, PostFromAnotherThreadSignalsTheDescriptor) {
  ProgressUntil([] { return worker().Arm(); });
  bool ran = false;
  std::thread([&, &target = worker()] {
    target.Post([&] { ran = true; });
  }).join();
  pollfd readable = {worker().fd(), POLLIN, 0};
  EXPECT_EQ(poll(&readable, 1, /*timeout=*/0), 1);
  EXPECT_FALSE(ran);
  worker().Progress();
  EXPECT_TRUE(ran);
}

WEFT_TEST(Worker, WakeEndsThisWaitOrTheNext) {
  const absl::Time start = absl::Now();
  worker().Wake();
  worker().WaitForEvents(Patience());
  const std::jthread waker([&target = worker()] {
    absl::SleepFor(absl::Milliseconds(10));
    target.Wake();
  });
  worker().WaitForEvents(Patience());
  EXPECT_LT(absl::Now() - start, Patience());
}

WEFT_TEST(Worker, PostsFromEachThreadRunInOrder) {
  const size_t posts = Scaled(5'000, 500'000);
  std::vector<size_t> ran(3);
  std::vector<std::jthread> threads;
  for (size_t& count : ran) {
    threads.emplace_back([&count, posts, &target = worker()] {
      for (size_t i = 0; i < posts; ++i) {
        target.Post([&count, i] { ASSERT_EQ(count++, i); });
      }
    });
  }
  ProgressUntil([&] { return ran[0] + ran[1] + ran[2] == 3 * posts; });
}

WEFT_TEST(Worker, DyingWorkerDropsPostsWithoutRunningThem) {
  const auto witness = std::make_shared<bool>(false);
  worker().Post([witness] { *witness = true; });
  worker() = Worker();
  EXPECT_FALSE(*witness);
  EXPECT_EQ(witness.use_count(), 1);
}

WEFT_PATH_TEST(Worker, OneForEachThreadSharesARegion) {
  constexpr size_t kThreads = 3, kPart = 16 * kKiB;
  Peer peer(kUnconnected, [](Party& test) {
    Memory target(kThreads * kPart);
    Listener listener = Listen();
    test.Tell(listener.address());
    test.Tell(target.handle().PackKey());
    std::vector<Endpoint> endpoints(kThreads);
    for (Endpoint& endpoint : endpoints) endpoint = Must(listener.Accept());
    for (Endpoint& endpoint : endpoints) ASSERT_OK(endpoint.WhenClosed());
    EXPECT_TRUE(HasPattern(target.bytes(), 1));
  });
  const Memory source(kThreads * kPart);
  FillPattern(source.bytes(), 1);
  const std::string address = peer.Hear(), packed = peer.Hear();
  const Path path = PeersPath();
  std::vector<std::jthread> threads;
  for (size_t at = 0; at < source.size(); at += kPart) {
    threads.emplace_back([&, at, &shared = transport()] {
      Worker own = Must(shared.CreateWorker());
      Endpoint endpoint = Must(own.Connect(address));
      const RemoteKey key = Must(endpoint.UnpackKey(packed));
      EXPECT_EQ(PathName(key.path()), PathName(path));
      for (size_t round = 0; round < Scaled(100, 10'000); ++round) {
        ASSERT_OK(shared.Allocate(1, Access::kRead));
        ASSERT_OK(endpoint.Put(source.slice(at, kPart), key.slice(at, kPart)));
      }
      ASSERT_OK(endpoint.Close());
    });
  }
}

WEFT_TEST(Worker, AcceptsACallFromAnotherThreadsListener) {
  Peer peer(kUnconnected, [](Party& test) {
    Endpoint endpoint = Must(worker().Connect(test.Hear()));
    ExpectUsable(endpoint);
    ASSERT_OK(endpoint.Close());
    test.Sync();
  });
  Listener listener = Listen();
  peer.Tell(listener.address());
  ConnectionRequest request = Must(listener.NextRequest());
  const std::jthread thread([&request, &shared = transport()] {
    Worker own = Must(shared.CreateWorker());
    Endpoint endpoint = Must(std::move(request).Accept(own));
    ExpectConfiguredFabric(endpoint);
    ExpectUsable(endpoint);
    ASSERT_OK(endpoint.Close());
  });
  peer.Sync();
}

WEFT_TEST(Worker, Rule1_CallbackMayCloseAndDestroyItsEndpoint) {
  Peer peer([](Party& test) {
    ASSERT_OK(test->Send("bye"s));
    EXPECT_CODE(test->Recv(), kOutOfRange);
  });
  peer->Recv().Then([&](const absl::StatusOr<Message>& message) {
    ASSERT_OK(message);
    peer->Close().Then([&](const absl::Status& closed) {
      EXPECT_OK(closed);
      peer.endpoint() = Endpoint();
    });
  });
  ProgressUntil([&] { return !peer.endpoint(); });
}

// A worker that spins uses all of the time, and one that sleeps next to none.
void ExpectSleeps(const char* when) {
  Settle();
  const absl::Duration nap = absl::Milliseconds(300);
  const absl::Duration before = CpuTime();
  ASSERT_OK(worker().Sleep(nap));
  EXPECT_LT(CpuTime() - before, nap / (configuration().emulated ? 10 : 100))
      << when;
}

WEFT_TEST(Guest, Rule12_WaitingBurnsNoCore) {
  WEFT_REQUIRE(kProcesses);
  Peer peer([](Party&) {});
  ExpectSleeps("when idle");
  const Op<Message> receive = peer->Recv();
  ExpectSleeps("with a receive pending");
  peer.Kill();
  EXPECT_CODE(peer->WhenClosed(), kUnavailable);
  ExpectSleeps("after the peer died");
}

// Uses most of the library, and runs `inspect` while it is all alive.
template <class Inspect>
void WhileInUse(Inspect inspect) {
  Peer peer(Target(4 * kKiB));
  const RemoteKey key = peer.TakeKey();
  const Listener listener = Listen();
  const Memory local(key.size());
  ASSERT_OK(peer->Get(local.slice(), key.slice()));
  inspect();
  ASSERT_OK(peer->Put(local.slice(), key.slice()));
  peer.Sync();
}

std::vector<std::string> SignalsAndEnvironment() {
  std::vector<std::string> state;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int signal = 1; signal < SIGRTMIN - 2; ++signal) {
    struct sigaction action;
    sigaction(signal, nullptr, &action);
    state.push_back(
        std::to_string(signal) + " goes to " +
        std::to_string(reinterpret_cast<uintptr_t>(action.sa_handler)) +
        (sigismember(&blocked, signal) == 1 ? ", blocked" : ""));
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    state.emplace_back(*entry);
  }
  return state;
}

WEFT_TEST(Guest, Rule12_LeavesSignalsAndTheEnvironmentAlone) {
  const std::vector<std::string> before = SignalsAndEnvironment();
  WhileInUse([&] { EXPECT_EQ(SignalsAndEnvironment(), before); });
}

// A limit of rule 12. None of these holds a device, a connection or a port of
// Weft's, so a child that inherits them hides nothing from a peer.
bool IsUnpatchedUcxsOwn(int descriptor, std::string_view target) {
  if (configuration().backend != "ucx" || !configuration().rdma) return false;
  int listens = 0;
  socklen_t size = sizeof(listens);
  getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
  return listens != 0 || target.starts_with("pipe:") ||
         target == "anon_inode:[eventpoll]";
}

WEFT_HOST_PATH_TEST(Guest, Rule12_DescriptorsCloseOnExec) {
  WEFT_REQUIRE(kCloseOnExec);
  const std::vector<int> before = OpenDescriptors();
  WhileInUse([&] {
    for (const int descriptor : OpenDescriptors()) {
      if (std::ranges::count(before, descriptor) > 0) continue;
      char target[256] = {};
      const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
      EXPECT_GT(readlink(link.c_str(), target, sizeof(target) - 1), 0);
      EXPECT_TRUE((fcntl(descriptor, F_GETFD) & FD_CLOEXEC) != 0 ||
                  IsUnpatchedUcxsOwn(descriptor, target))
          << target;
    }
  });
}

WEFT_TEST(Guest, Rule12_StartsNoThreadButUcxsOne) {
  WEFT_REQUIRE(kProcesses);
  // A sanitizer starts a thread of its own along with the first.
  std::thread([] {}).join();
  const size_t before = ThreadCount();
  WhileInUse([&] {
    EXPECT_LE(ThreadCount(),
              before + (configuration().backend == "ucx" ? 1 : 0));
  });
}

// UCX's workers have ports of their own.
WEFT_TEST(Guest, Rule13_ListensOnlyOnTheAllowedInterface) {
  WEFT_REQUIRE(kSockets);
  WhileInUse([] {
    size_t ports = 0;
    for (const int descriptor : OpenDescriptors()) {
      int listens = 0;
      socklen_t size = sizeof(listens);
      getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
      if (listens == 0) continue;
      sockaddr_in address = {};
      size = sizeof(address);
      getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size);
      EXPECT_EQ(address.sin_family, AF_INET);
      EXPECT_EQ(inet_ntoa(address.sin_addr), configuration().host);
      ++ports;
    }
    EXPECT_GT(ports, 0u);
  });
}

WEFT_PATH_TEST(Guest, Rule12_ForkLeavesTheParentUnharmed) {
  WhileInUse([] { EXPECT_EQ(StartProcess([] { _exit(0); })->Join(), ""); });
}

WEFT_TEST(Guest, Rule12_WritesNothingToStandardOutput) {
  const int capture = memfd_create("stdout", MFD_CLOEXEC);
  ASSERT_EQ(dup2(capture, STDOUT_FILENO), STDOUT_FILENO);
  WhileInUse([] {
    const std::string closed = Listen().address();
    EXPECT_CODE(worker().Connect(closed), kUnavailable);
  });
  worker() = Worker();
  Node::Current().transport = nullptr;
  std::fflush(stdout);
  char text[256] = {};
  EXPECT_EQ(pread(capture, text, sizeof(text) - 1, 0), 0) << text;
}

}  // namespace
}  // namespace weft::testing
