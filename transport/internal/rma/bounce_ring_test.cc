#include "weft/transport/internal/rma/bounce_ring.h"

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <random>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "weft/transport/backend.h"
#include "weft/transport/link.h"
#include "weft/transport/slice.h"

namespace weft::internal {
namespace {

constexpr size_t kKiB = 1 << 10;

// Registers up to `limit` bytes at once.
struct FakeFabric final : backend::Fabric {
  struct Region final : backend::Region {
    Region(FakeFabric& fabric, std::span<std::byte> memory)
        : fabric(fabric), memory(memory) {
      fabric.locked += memory.size();
    }
    ~Region() override { fabric.locked -= memory.size(); }
    std::string PackKey() const override { return ""; }

    FakeFabric& fabric;
    std::span<std::byte> memory;
  };

  bool has_rdma() const override { return true; }
  std::string Describe() const override { return "fake"; }
  absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine() override {
    return absl::UnimplementedError("no engine");
  }
  absl::StatusOr<std::unique_ptr<backend::Region>> Register(
      std::span<std::byte> memory, bool writable, Access access) override {
    EXPECT_TRUE(writable);
    EXPECT_EQ(access, Access::kLocal);
    if (locked + memory.size() > limit)
      return absl::ResourceExhaustedError("the limit");
    return std::make_unique<Region>(*this, memory);
  }

  size_t limit = SIZE_MAX;
  size_t locked = 0;
};

class BounceRingTest : public ::testing::Test {
 protected:
  std::span<std::byte> Take(size_t size) { return TryTake(size).value(); }
  absl::StatusOr<std::span<std::byte>> TryTake(size_t size) {
    const auto register_memory = [this](std::span<std::byte> memory) {
      return fabric_.Register(memory, /*writable=*/true, Access::kLocal);
    };
    return ring_.Take(register_memory, size);
  }

  FakeFabric fabric_;
  BounceRing ring_;
};

TEST_F(BounceRingTest, LocksLittleUntilALargeTransferComes) {
  EXPECT_EQ(Take(100).size(), 100U);
  EXPECT_EQ(fabric_.locked, 4 * kKiB);

  // It cannot move while a transfer uses it.
  EXPECT_TRUE(Take(1024 * kKiB).empty());
  ring_.Release(ring_.mark());
  EXPECT_EQ(Take(1024 * kKiB).size(), 64 * kKiB);
  EXPECT_EQ(fabric_.locked, 256 * kKiB);
}

TEST_F(BounceRingTest, IsEmptyHandedUntilARelease) {
  const std::byte* first = Take(kKiB).data();
  const uint64_t mark = ring_.mark();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(Take(kKiB).size(), kKiB);
  EXPECT_TRUE(Take(1).empty());

  ring_.Release(mark);
  EXPECT_EQ(Take(kKiB).data(), first);
  EXPECT_TRUE(Take(1).empty());
}

TEST_F(BounceRingTest, StaysSmallPastTheLockedMemoryLimit) {
  fabric_.limit = 64 * kKiB;
  EXPECT_EQ(Take(1024 * kKiB).size(), kKiB);
  EXPECT_EQ(Take(1024 * kKiB).size(), kKiB);
  EXPECT_EQ(fabric_.locked, 4 * kKiB);
}

TEST_F(BounceRingTest, FailsIfNothingCanBeRegistered) {
  fabric_.limit = 0;
  EXPECT_TRUE(absl::IsResourceExhausted(TryTake(8).status()));
}

TEST_F(BounceRingTest, ResetUnlocksTheMemoryAndItCanGrowAgain) {
  EXPECT_EQ(Take(64 * kKiB).size(), 64 * kKiB);
  ring_.Reset();
  EXPECT_EQ(fabric_.locked, 0U);
  EXPECT_EQ(Take(64 * kKiB).size(), 64 * kKiB);
}

TEST_F(BounceRingTest, SpaceInUseIsAlignedRegisteredAndNeverShared) {
  struct Held {
    std::span<std::byte> space;
    uint64_t mark;
  };
  std::deque<Held> held;
  std::mt19937 random(1);
  for (int step = 0; step < 5000; ++step) {
    const size_t size = 1 + random() % (step < 2500 ? kKiB : 100 * kKiB);
    const std::span<std::byte> space = Take(size);
    if (space.empty()) {
      ASSERT_FALSE(held.empty()) << "it would wait for ever";
      ring_.Release(held.front().mark);
      held.pop_front();
      continue;
    }
    const std::span<std::byte> memory =
        static_cast<const FakeFabric::Region*>(ring_.region())->memory;
    const std::byte* end = space.data() + space.size();
    ASSERT_LE(space.size(), size);
    ASSERT_EQ(reinterpret_cast<uintptr_t>(space.data()) % 8, 0U);
    ASSERT_TRUE(space.data() >= memory.data() &&
                end <= memory.data() + memory.size());
    for (const Held& other : held) {
      ASSERT_TRUE(end <= other.space.data() ||
                  space.data() >= other.space.data() + other.space.size());
    }
    held.push_back({space, ring_.mark()});
  }
}

}  // namespace
}  // namespace weft::internal
