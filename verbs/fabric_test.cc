// What the conformance suite cannot see: credits, buffers and the order of
// coming up.

#include <algorithm>
#include <cstddef>
#include <fstream>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "weft/testing/pattern.h"
#include "weft/transport/link.h"
#include "weft/transport/slice.h"
#include "weft/verbs/fabric_fixture.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

using ::weft::testing::FillPattern;
using ::weft::testing::HasPattern;
using ::weft::testing::IsZero;

size_t PinnedKibibytes() {
  std::ifstream status("/proc/self/status");
  size_t size = 0;
  for (std::string word; status >> word;) {
    if (word == "VmPin:") status >> size;
  }
  return size;
}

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
  EXPECT_LE(idle, 2 * 24 + 4) << "two ends, and the device's page";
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

TEST_F(FabricTest, AWindowTakesNoKeyThatThePeerMayStillHold) {
  Start();
  End& owner = Connect().answerer;
  std::vector<std::byte> memory(4096);
  const auto region = fabric_->Register(memory, true, Access::kLocal).value();
  owner.may_reuse = [](uint64_t) { return false; };
  EXPECT_EQ(owner.link->Bind(*region, memory, Access::kWrite), nullptr);

  owner.may_reuse = [](uint64_t key) { return key % 64 == 7; };
  for (uint64_t binds = 1; binds <= 10; ++binds) {
    const auto window = owner.link->Bind(*region, memory, Access::kWrite);
    ASSERT_NE(window, nullptr);
    EXPECT_EQ(window->hardware_key().value_or(0) % 64, 7U);
    ASSERT_TRUE(Run([&] { return owner.link->transfers_done() == binds; }));
  }
}

// Both ends of each are in this process, and so under one limit.
TEST_F(FabricTest, SixtyFourBusyLinksFitAnOrdinaryUsersLockedMemory) {
  const LockedMemory ordinary(8 << 20);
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
}

}  // namespace
}  // namespace weft::verbs
