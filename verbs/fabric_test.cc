// The backend through its own interface, on a device, for what the conformance
// suite cannot see: credits, buffers and the order of coming up.

#include <arpa/inet.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <linux/capability.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "weft/testing/pattern.h"
#include "weft/transport/backend.h"
#include "weft/transport/link.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/wire.h"

namespace {
bool hide_wr_calls = false;
int wr_lookups = 0;
}  // namespace

// Takes libibverbs' place, to play a provider that has only ibv_post_send.
extern "C" ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  ++wr_lookups;
  if (hide_wr_calls) return nullptr;
  return reinterpret_cast<decltype(&ibv_qp_to_qp_ex)>(
      dlsym(RTLD_NEXT, "ibv_qp_to_qp_ex"))(qp);
}

namespace weft::verbs {
namespace {

using ::weft::testing::FillPattern;
using ::weft::testing::HasPattern;
using ::weft::testing::IsZero;

// The core's part: it sends a pattern, and checks the one that arrives.
struct End final : backend::LinkEvents {
  void OnConnected() override { connected = true; }
  void OnBytes(std::span<const std::byte> bytes) override {
    EXPECT_TRUE(HasPattern(bytes, 1, received));
    received += bytes.size();
  }
  void OnProgress() override { blocked = false; }
  void OnFailure(absl::Status status) override { failure = std::move(status); }

  // Once blocked, it waits for OnProgress, so a lost wake-up shows as a hang.
  void Pump() {
    while (connected && !blocked && sent < goal) {
      std::span<std::byte> buffer = link->Reserve();
      blocked = buffer.empty();
      if (blocked) return;
      buffer = buffer.first(std::min({buffer.size(), piece, goal - sent}));
      FillPattern(buffer, 1, sent);
      link->Send(buffer.size(), {});
      sent += buffer.size();
      longest = std::max(longest, buffer.size());
    }
  }

  bool connected = false;
  bool blocked = false;
  size_t goal = 0;
  size_t piece = SIZE_MAX;
  size_t sent = 0;
  size_t longest = 0;
  size_t received = 0;
  absl::Status failure;
  std::unique_ptr<backend::Link> link;
};

struct Pair {
  End dialler;
  End answerer;
};

size_t PinnedKibibytes() {
  std::ifstream status("/proc/self/status");
  size_t size = 0;
  for (std::string word; status >> word;) {
    if (word == "VmPin:") status >> size;
  }
  return size;
}

class FabricTest : public ::testing::Test {
 protected:
  // Gives up root's exemption from RLIMIT_MEMLOCK. That has to come first: the
  // kernel refuses an RDMA descriptor to a process whose credentials changed.
  static void SetUpTestSuite() {
    __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
    ASSERT_EQ(syscall(SYS_capget, &header, sets), 0);
    sets[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    ASSERT_EQ(syscall(SYS_capset, &header, sets), 0);
  }

  void Start() {
    const char* const host = std::getenv("WEFT_RDMA_ADDRESS");
    ASSERT_NE(host, nullptr) << "run this with `./dev guest`";
    options_.interfaces = {std::getenv("WEFT_RDMA_INTERFACE")};
    fabric_ = backend::RegisteredBackends().at(0).create(options_).value();
    near_ = fabric_->CreateEngine().value();
    far_ = fabric_->CreateEngine().value();
    sockaddr_in address = {};
    address.sin_family = AF_INET;
    inet_pton(AF_INET, host, &address.sin_addr);
    acceptor_ =
        far_->Listen(
                backend::SocketAddress(reinterpret_cast<sockaddr*>(&address)),
                [this](auto call) { call_ = std::move(call); })
            .value();
  }

  // Whether `done` came true in time.
  bool Run(absl::FunctionRef<bool()> done,
           absl::Duration patience = absl::Seconds(60)) {
    const absl::Time deadline = absl::Now() + patience;
    while (!done()) {
      if (absl::Now() > deadline) return false;
      for (Pair& pair : pairs_) {
        pair.dialler.Pump();
        pair.answerer.Pump();
      }
      // Soft-RoCE needs the processor too.
      if (near_->Progress(true) + (far_ ? far_->Progress(true) : 0) == 0) {
        std::this_thread::yield();
      }
    }
    return true;
  }

  Pair& Dial() {
    Pair& pair = pairs_.emplace_back();
    pair.dialler.link =
        near_->Connect(acceptor_->address(), pair.dialler).value();
    EXPECT_TRUE(Run([&] { return call_ != nullptr; }));
    return pair;
  }
  Pair& Connect() {
    Pair& pair = Dial();
    pair.answerer.link = far_->Accept(std::move(call_), pair.answerer).value();
    EXPECT_TRUE(Exchange(pair, 1, 0));
    return pair;
  }
  bool Exchange(Pair& pair, size_t out, size_t back) {
    auto& [a, b] = pair;
    a.goal += out;
    b.goal += back;
    Run([&] {
      return (b.received == a.goal && a.received == b.goal) ||
             !a.failure.ok() || !b.failure.ok();
    });
    EXPECT_EQ(a.failure, absl::OkStatus());
    EXPECT_EQ(b.failure, absl::OkStatus());
    return b.received == a.goal && a.received == b.goal;
  }
  void Tick() {
    near_->Tick();
    far_->Tick();
    Run([] { return false; }, absl::Milliseconds(50));
  }

  TransportOptions options_;
  std::unique_ptr<backend::Fabric> fabric_;
  std::unique_ptr<backend::Engine> near_;
  std::unique_ptr<backend::Engine> far_;
  std::unique_ptr<backend::Acceptor> acceptor_;
  std::unique_ptr<backend::Call> call_;
  std::deque<Pair> pairs_;
};

TEST_F(FabricTest, TheShallowestQueuesCarryBytesBothWaysAtOnce) {
  options_.rdma = {.send_depth = 8, .receive_depth = 4, .inline_size = 0};
  Start();
  Pair& pair = Connect();
  for (const size_t piece : {1, 100, 700, 40'000}) {
    pair.dialler.piece = pair.answerer.piece = piece;
    ASSERT_TRUE(Exchange(pair, 100 * piece, 100 * piece));
    ASSERT_TRUE(Exchange(pair, 0, 20 * piece));
  }
}

TEST_F(FabricTest, MoreCreditsThanTheSendQueueHolds) {
  options_.rdma.receive_depth = 1000;
  Start();
  Pair& pair = Connect();
  pair.dialler.piece = 8;
  EXPECT_TRUE(Exchange(pair, 8 * 3000, 4 << 20));
}

TEST_F(FabricTest, LargeBuffersComeWithBulkAndGoWithIdleness) {
  Start();
  Pair& pair = Connect();
  const size_t idle = PinnedKibibytes();
  EXPECT_LE(idle, 2 * 24);
  ASSERT_TRUE(Exchange(pair, 2 << 20, 2 << 20));
  EXPECT_EQ(pair.dialler.longest, kLargeBuffer - Header::kSize);
  EXPECT_GT(PinnedKibibytes(), idle);
  for (int i = 0; i < 20 && PinnedKibibytes() > idle; ++i) Tick();
  EXPECT_EQ(PinnedKibibytes(), idle);
  EXPECT_TRUE(Exchange(pair, 1 << 20, 1));
}

TEST_F(FabricTest, ALoanComesBackWhileThePeerDoesNothing) {
  Start();
  Pair& pair = Connect();
  End& end = pair.dialler;
  std::vector<std::byte> memory(64 << 10);
  const auto region = fabric_->Register(memory, true, Access::kLocal).value();
  backend::Loan loan = {memory, region.get()};
  ASSERT_FALSE(end.link->Reserve().empty());
  EXPECT_EQ(end.link->Borrowable(1, loan), 0) << "no large credit yet";

  ASSERT_TRUE(Exchange(pair, 1 << 20, 1));
  FillPattern(end.link->Reserve().first(1), 1, end.sent);
  FillPattern(memory, 1, end.sent + 1);
  EXPECT_EQ(end.link->Borrowable(1, {memory, nullptr}), 0);
  loan.bytes = loan.bytes.first(end.link->Borrowable(1, loan));
  ASSERT_FALSE(loan.bytes.empty());
  end.link->Send(1, loan);
  end.goal = end.sent += 1 + loan.bytes.size();

  auto paused = std::move(far_);
  EXPECT_TRUE(Run([&] { return end.link->loans_returned() == 1; }));
  far_ = std::move(paused);
  EXPECT_TRUE(Exchange(pair, 0, 0));
}

TEST_F(FabricTest, ACallOutlivesItsAcceptorAndEngine) {
  Start();
  Pair& pair = Dial();
  acceptor_.reset();
  far_.reset();
  far_ = fabric_->CreateEngine().value();
  pair.answerer.link = far_->Accept(std::move(call_), pair.answerer).value();
  EXPECT_TRUE(Exchange(pair, 10, 10));
}

TEST_F(FabricTest, DestroyingACallOnAnotherThreadRejectsIt) {
  Start();
  End& end = Dial().dialler;
  acceptor_.reset();
  far_.reset();
  std::thread([&] { call_.reset(); }).join();
  ASSERT_TRUE(Run([&] { return !end.failure.ok(); }));
  EXPECT_TRUE(absl::IsPermissionDenied(end.failure)) << end.failure;
}

TEST_F(FabricTest, EitherSideMayJoinLongAfterTheOther) {
  options_.rdma.ack_timeout = absl::Milliseconds(30);
  Start();
  for (const bool dialler_first : {true, false}) {
    Pair& pair = pairs_.emplace_back();
    const auto ours = near_->Invite({}).value();
    const auto theirs = far_->Invite({}).value();
    const auto join = [&](bool dialler) {
      End& end = dialler ? pair.dialler : pair.answerer;
      end.link = (dialler ? ours : theirs)
                     ->Join((dialler ? theirs : ours)->ticket(), dialler, end)
                     .value();
    };
    join(dialler_first);
    // Several times as long as a queue pair retries.
    for (int i = 0; i < 20; ++i) Tick();
    EXPECT_FALSE(pair.dialler.connected || pair.answerer.connected);
    join(!dialler_first);
    ASSERT_TRUE(Exchange(pair, 100'000, 100'000));

    // No probe is sent from here on, so only the goodbye can tell.
    pair.dialler.link.reset();
    EXPECT_TRUE(Run([&] { return !pair.answerer.failure.ok(); }));
  }
}

TEST_F(FabricTest, ChainsLandWithAndWithoutTheProvidersWrCalls) {
  Start();
  for (const bool hidden : {false, true}) {
    hide_wr_calls = hidden;
    const int before = wr_lookups;
    backend::Link& link = *Connect().dialler.link;
    hide_wr_calls = false;
    ASSERT_GT(wr_lookups, before);
    // A source, a target, and a place to read the target back to.
    constexpr size_t kThird = 4096;
    std::vector<std::byte> memory(3 * kThird);
    const std::span<std::byte> all(memory);
    FillPattern(all.first(kThird), 1);
    const auto region =
        fabric_->Register(memory, true, Access::kReadWrite).value();
    const auto remote = link.Import(region->PackKey(), kThird).value();
    std::vector<backend::Transfer> chain = {
        {&all[0], nullptr, remote.get(), 0, 8},
        {&all[8], region.get(), remote.get(), 8, kThird - 24},
        {&all[kThird - 16], region.get(), remote.get(), kThird - 16, 16}};
    link.Write(std::span(chain).first(1), /*signal=*/false);
    link.Write(std::span(chain).subspan(1), /*signal=*/true);
    for (backend::Transfer& transfer : chain) {
      transfer.local += 2 * kThird;
      transfer.region = region.get();
    }
    link.Read(chain);
    ASSERT_TRUE(Run([&] { return link.transfers_done() == 6; }));
    EXPECT_TRUE(HasPattern(all.subspan(kThird, kThird), 1));
    EXPECT_TRUE(HasPattern(all.last(kThird), 1));
  }
}

TEST_F(FabricTest, AWindowEndsWithItsRegion) {
  Start();
  auto& [writer, owner] = Connect();
  std::vector<std::byte> memory(4096);
  auto region = fabric_->Register(memory, true, Access::kLocal).value();
  const size_t windows = owner.link->free_windows();
  auto window = owner.link->Bind(*region, std::span(memory).subspan(100, 16),
                                 Access::kWrite);
  ASSERT_NE(window, nullptr);
  EXPECT_EQ(owner.link->free_windows(), windows - 1);
  ASSERT_TRUE(Run([&] { return owner.link->transfers_done() == 1; }));

  const auto remote = writer.link->Import(window->PackKey(), 8).value();
  std::vector<std::byte> word(8);
  FillPattern(word, 2);
  const backend::Transfer write = {word.data(), nullptr, remote.get(), 0, 8};
  writer.link->Write({&write, 1}, true);
  ASSERT_TRUE(Run([&] { return writer.link->transfers_done() == 1; }));
  EXPECT_TRUE(HasPattern(std::span(memory).subspan(108, 8), 2));

  std::thread([&] { region.reset(); }).join();
  std::ranges::fill(memory, std::byte{0});
  writer.link->Write({&write, 1}, true);
  ASSERT_TRUE(Run([&] { return !writer.failure.ok(); }));
  EXPECT_TRUE(absl::IsPermissionDenied(writer.failure)) << writer.failure;
  EXPECT_TRUE(IsZero(memory));
  window.reset();
  EXPECT_EQ(owner.link->free_windows(), windows);
}

// Both ends of each are in this process, and so under one limit.
TEST_F(FabricTest, SixtyFourBusyLinksFitAnOrdinaryUsersLockedMemory) {
  rlimit before;
  ASSERT_EQ(getrlimit(RLIMIT_MEMLOCK, &before), 0);
  const rlimit ordinary = {8 << 20, std::max<rlim_t>(before.rlim_max, 8 << 20)};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &ordinary), 0);
  Start();
  for (int i = 0; i < 64; ++i) Connect();
  for (Pair& pair : pairs_) pair.dialler.goal += 100'000;
  for (Pair& pair : pairs_) pair.answerer.goal += 100'000;
  for (Pair& pair : pairs_) ASSERT_TRUE(Exchange(pair, 0, 0));

  EXPECT_LT(PinnedKibibytes(), 8 << 10);

  for (Pair& pair : pairs_) pair.answerer.link.reset();
  for (Pair& pair : pairs_) {
    ASSERT_TRUE(Run([&] { return !pair.dialler.failure.ok(); }));
    EXPECT_TRUE(absl::IsUnavailable(pair.dialler.failure));
  }
  setrlimit(RLIMIT_MEMLOCK, &before);
}

}  // namespace
}  // namespace weft::verbs
