#include "weft/tcp/segment.h"

#include <atomic>
#include <chrono>
#include <cstddef>
#include <limits>
#include <optional>
#include <thread>

#include "gtest/gtest.h"

namespace weft::tcp {
namespace {

TEST(SegmentTest, LastsAsLongAsAnyoneHoldsIt) {
  std::optional<Segment> owner = Segment::Create(100);
  ASSERT_TRUE(owner);
  const SegmentName name = owner->name();
  owner->data()[99] = std::byte{5};
  std::optional<Segment> peer = Segment::Attach(name, /*writable=*/false);
  ASSERT_TRUE(peer);

  owner.reset();
  EXPECT_EQ(peer->data()[99], std::byte{5});
  peer.reset();
  EXPECT_FALSE(Segment::Attach(name, /*writable=*/false));
}

TEST(SegmentTest, AnotherSegmentWithTheSameIdIsRefused) {
  const std::optional<Segment> owner = Segment::Create(100);
  ASSERT_TRUE(owner);
  const auto [id, nonce, size] = owner->name();
  EXPECT_FALSE(Segment::Attach({id, nonce + 1, size}, /*writable=*/true));
  EXPECT_FALSE(Segment::Attach({id, nonce, size << 20}, /*writable=*/true));
  EXPECT_FALSE(Segment::Attach({id, nonce, 8}, /*writable=*/true));
}

// The second thread gets the address that the first has left. Its turn comes by
// a relaxed flag, so ThreadSanitizer knows of no order between the threads.
TEST(SegmentTest, SuccessiveAttachmentsAtOneAddressAreNoRace) {
  constexpr size_t kSize = size_t{1} << 20;
  const Segment owners[] = {Segment::Create(kSize).value(),
                            Segment::Create(kSize).value()};
  std::atomic<int> turn = -1;
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::seconds(30);
  const auto write = [&](int i) {
    while (turn.load(std::memory_order_relaxed) != i) {
      ASSERT_TRUE(std::chrono::steady_clock::now() < deadline) << "turn " << i;
      std::this_thread::yield();
    }
    if (auto peer = Segment::Attach(owners[i].name(), /*writable=*/true)) {
      peer->data()[8] = std::byte{5};
    }
    EXPECT_TRUE(Segment::Create(kSize));  // Writes where Attach reads a nonce.
    turn.store(i + 1, std::memory_order_relaxed);
  };
  {
    const std::jthread first(write, 0);
    const std::jthread second(write, 1);
    turn.store(0, std::memory_order_relaxed);
  }
  for (const Segment& owner : owners) EXPECT_EQ(owner.data()[8], std::byte{5});
}

TEST(SegmentTest, AnAbsurdSizeIsRefused) {
  EXPECT_FALSE(Segment::Create(std::numeric_limits<size_t>::max()));
}

}  // namespace
}  // namespace weft::tcp
