#include "weft/ucx/segment.h"

#include <cstddef>
#include <limits>
#include <optional>

#include "gtest/gtest.h"

namespace weft::ucx {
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
}

TEST(SegmentTest, AnAbsurdSizeIsRefused) {
  EXPECT_FALSE(Segment::Create(std::numeric_limits<size_t>::max()));
}

}  // namespace
}  // namespace weft::ucx
