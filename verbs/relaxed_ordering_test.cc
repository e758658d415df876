// Which key each request carries. Soft-RoCE has no bus, so nothing here shows
// what a wrong one would do.

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "weft/testing/pattern.h"
#include "weft/transport/link.h"
#include "weft/transport/slice.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/fabric_fixture.h"
#include "weft/verbs/posing_fixture.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

bool IsRelaxed(uint32_t key) {
  return std::ranges::any_of(seen.registered, [&](const auto& one) {
    return one.key == key && (one.flags & IBV_ACCESS_RELAXED_ORDERING) != 0;
  });
}

// The parameter is the vendor, which decides how requests are posted.
class RelaxedOrderingTest : public PosingTest,
                            public ::testing::WithParamInterface<uint32_t> {
 protected:
  static constexpr size_t kHalf = 4 * kMinBulk;

  void SetUp() override {
    pose.vendor = GetParam();
    options_.rdma = {.inline_size = 0, .relaxed_ordering = true};
    Start();
    region_ = fabric_->Register(memory_, true, Access::kReadWrite).value();
    StartAgain(region_->PackKey(), kHalf);
  }
  // On a new link, which knows only this key.
  void StartAgain(const std::string& key, size_t skip) {
    link_ = ConnectOn(0).dialler.link.get();
    remote_ = link_->Import(key, skip).value();
    done_ = 0;
    seen.requests.clear();
  }

  backend::Transfer Of(size_t length) {
    return {memory_.data(), region_.get(), remote_.get(), 0, length};
  }
  void Get(size_t length) {
    const backend::Transfer get = Of(length);
    link_->Read({&get, 1});
  }

  // Waits for `more` transfers, and gives a letter for each request since the
  // last call: write, read, atomic, or confirmation. A capital has relaxed
  // keys.
  std::string Finish(uint64_t more) {
    done_ += more;
    EXPECT_TRUE(Run([&] { return link_->transfers_done() == done_; }));
    std::string letters;
    const uint32_t strict = DecodeKey(region_->PackKey())->entries[0].rkey;
    for (const Seen::Request& request : seen.requests) {
      const bool relaxed = IsRelaxed(request.rkey);
      const bool probe = request.opcode == IBV_WR_RDMA_WRITE &&
                         request.length == 1 && request.rkey != strict &&
                         !relaxed;
      if (request.opcode == IBV_WR_SEND || probe) continue;
      EXPECT_EQ(IsRelaxed(request.lkey), relaxed);
      if (request.opcode == IBV_WR_RDMA_WRITE) {
        letters += relaxed ? 'W' : 'w';
      } else if (request.opcode == IBV_WR_RDMA_READ) {
        letters += relaxed ? 'R' : request.rkey == strict ? 'r' : 'c';
      } else {
        letters += relaxed ? 'A' : 'a';
      }
    }
    seen.requests.clear();
    return letters;
  }

  std::vector<std::byte> memory_ = std::vector<std::byte>(2 * kHalf);
  backend::Link* link_ = nullptr;
  std::unique_ptr<backend::Region> region_;
  std::unique_ptr<backend::RemoteRegion> remote_;
  uint64_t done_ = 0;
};

TEST_P(RelaxedOrderingTest, OnlyBulkDataIsRelaxed) {
  testing::FillPattern(std::span(memory_).first(kHalf), 1);
  const std::vector chain = {Of(kHalf), Of(8), Of(9)};
  link_->Write(chain, /*signal=*/true);
  EXPECT_EQ(Finish(3), "WwWc");
  EXPECT_TRUE(testing::HasPattern(std::span(memory_).last(kHalf), 1));
  link_->Read(chain);
  Get(8);
  link_->WriteUnsignalled(Of(8));
  link_->WriteUnsignalled(Of(kMinBulk - 1));
  link_->FetchAdd(Of(8), 1);
  EXPECT_EQ(Finish(7), "RrRrwwac");

  const std::vector<uint32_t> pages = {0, 1};
  const uint8_t both = 2;
  for (const size_t size : {kMinBulk / 2, size_t{8}}) {
    for (const bool write : {true, false}) {
      link_->MovePages({Of(size), pages, pages.data(), size, size}, write);
      link_->MoveGathered(std::vector{Of(kMinBulk), Of(size)}, {&both, 1},
                          write);
    }
    EXPECT_EQ(Finish(6), size == 8 ? "wwcwcrrr" : "WWcWcRRR");
  }

  ASSERT_TRUE(Exchange(pairs_.back(), 200'000, 0));
  EXPECT_FALSE(seen.receive_keys.empty());
  EXPECT_TRUE(std::ranges::none_of(seen.receive_keys, IsRelaxed));
}

TEST_P(RelaxedOrderingTest, AllIsStrictUntilWhatPrecedesAFenceHasLanded) {
  for (const bool rail : {false, true}) {
    if (rail) link_->BecomeRail();
    link_->WriteUnsignalled(Of(kMinBulk));
    link_->Fence();
    link_->WriteUnsignalled(Of(kMinBulk));
    Get(kMinBulk);
    link_->WriteSignalled(Of(kMinBulk));
    EXPECT_EQ(Finish(4), "Wcwrwc");
    link_->Fence();
    link_->WriteSignalled(Of(kMinBulk));
    EXPECT_EQ(Finish(1), "Wc");
  }
}

TEST_P(RelaxedOrderingTest, NoWritePassesOneThatWasOnlyAcknowledged) {
  const auto small =
      fabric_->Register(std::span(memory_).last(8), true, Access::kWrite)
          .value();
  StartAgain(small->PackKey(), 0);
  link_->WriteSignalled(Of(8));
  EXPECT_EQ(Finish(1), "w");
  remote_ = link_->Import(region_->PackKey(), kHalf).value();
  link_->WriteSignalled(Of(kMinBulk));
  EXPECT_EQ(Finish(1), "cwc");
  link_->WriteSignalled(Of(kMinBulk));
  EXPECT_EQ(Finish(1), "Wc");
}

// Another link's bulk data could pass it.
TEST_P(RelaxedOrderingTest, AWordIsDoneOnlyOnceItHasLanded) {
  for (int i = 0; i < 12; ++i) {
    link_->WriteSignalled(Of(8));
    link_->FetchAdd(Of(8), 1);
    EXPECT_EQ(Finish(2), "wcac");
    near_->Tick();
  }
}

TEST_P(RelaxedOrderingTest, SoItIsForAWriterThatUsesNoRelaxedKeys) {
  options_.rdma.relaxed_ordering = false;
  StartAgain(region_->PackKey(), kHalf);
  link_->WriteSignalled(Of(8));
  link_->WriteSignalled(Of(kMinBulk));
  EXPECT_EQ(Finish(2), "wcwc");
}

TEST_P(RelaxedOrderingTest, AWindowIsStrictAndBothKeysEndWithTheRegion) {
  link_ = ConnectOn(0).dialler.link.get();
  End& owner = pairs_.back().answerer;
  const auto window = owner.link->Bind(*region_, memory_, Access::kWrite);
  ASSERT_TRUE(Run([&] { return owner.link->transfers_done() == 1; }));
  const auto granted = link_->Import(window->PackKey(), kHalf).value();
  seen.requests.clear();
  link_->WriteSignalled(
      {memory_.data(), region_.get(), granted.get(), 0, kHalf});
  EXPECT_EQ(Finish(1), "wc");
  link_->WriteSignalled(Of(kMinBulk));
  Finish(1);

  region_ = fabric_->Register(memory_, true, Access::kLocal).value();
  link_->WriteSignalled(Of(kMinBulk));
  EXPECT_TRUE(IsRelaxed(seen.requests[0].rkey));
  End& writer = pairs_.back().dialler;
  ASSERT_TRUE(Run([&] { return !writer.failure.ok(); }));
  EXPECT_TRUE(absl::IsPermissionDenied(writer.failure)) << writer.failure;
}

TEST_P(RelaxedOrderingTest, ASecondKeyThatDoesNotFitFailsNothing) {
  std::vector<std::byte> memory(1 << 20);
  const LockedMemory limit(memory.size() * 3 / 2);
  const auto region = fabric_->Register(memory, true, Access::kWrite).value();
  EXPECT_EQ(DecodeKey(region->PackKey())->entries[0].relaxed_rkey, 0);
}

INSTANTIATE_TEST_SUITE_P(Vendors, RelaxedOrderingTest,
                         ::testing::Values(kMellanox, kBroadcom));

}  // namespace
}  // namespace weft::verbs
