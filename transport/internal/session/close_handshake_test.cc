#include "weft/transport/internal/session/close_handshake.h"

#include "gtest/gtest.h"

namespace weft::internal {
namespace {

TEST(CloseHandshake, TheCloserHangsUpOnTheFirstAnswer) {
  CloseHandshake a;
  CloseHandshake b;
  b.OnFrame(a.Next(7).value());
  EXPECT_FALSE(a.MayHangUp(7));
  EXPECT_FALSE(a.Next(7).has_value());
  a.OnFrame(b.Next(100).value());
  EXPECT_TRUE(a.Delivered(100));
  EXPECT_TRUE(a.MayHangUp(7));
  // Even if the closer's last frame is lost:
  EXPECT_TRUE(b.Delivered(7));
}

TEST(CloseHandshake, DataThatCrossesACloseNeedsAnotherRound) {
  CloseHandshake a;
  CloseHandshake b;
  b.OnFrame(a.Next(7).value());
  EXPECT_FALSE(b.Delivered(9));
  a.OnFrame(b.Next(100).value());
  EXPECT_FALSE(a.MayHangUp(9));
  b.OnFrame(a.Next(9).value());
  EXPECT_TRUE(b.Delivered(9));
  EXPECT_TRUE(b.MayHangUp(100));
}

}  // namespace
}  // namespace weft::internal
