#include "weft/transport/internal/session/open_handshake.h"

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {
namespace {

Hello HelloOf(uint64_t incarnation, uint64_t connection = 0,
              uint64_t invitation = 0) {
  return {incarnation, connection, invitation, kMinWindow, 100};
}

// Gives `to` the frame that is due from `from`.
auto Pass(OpenHandshake& from, OpenHandshake& to) {
  const OpenHandshake::Step step = from.Next().value();
  return to.OnFrame(step.frame, step.payload);
}

TEST(OpenHandshake, EachSideIsDoneOnlyOnceBothDirectionsWork) {
  OpenHandshake dialler(true, HelloOf(1, 77));
  OpenHandshake other(false, HelloOf(2));
  EXPECT_FALSE(other.Next());

  EXPECT_FALSE(Pass(dialler, other));
  EXPECT_FALSE(dialler.Next());
  EXPECT_FALSE(Pass(other, dialler));
  EXPECT_FALSE(other.Next());
  EXPECT_FALSE(dialler.done() || other.done());
  EXPECT_FALSE(Pass(dialler, other));

  EXPECT_TRUE(dialler.done() && other.done());
  EXPECT_FALSE(dialler.Next() || other.Next());
  EXPECT_EQ(dialler.peer().incarnation, 2U);
  EXPECT_EQ(other.peer().incarnation, 1U);
  EXPECT_EQ(dialler.connection(), 77U);
  EXPECT_EQ(other.connection(), 77U);
}

TEST(OpenHandshake, TellsAPeerWithAnotherInvitation) {
  OpenHandshake dialler(true, HelloOf(1, 77, 5));
  OpenHandshake other(false, HelloOf(2, 0, 6));
  const auto failure = Pass(dialler, other);
  ASSERT_TRUE(failure);
  EXPECT_TRUE(absl::IsPermissionDenied(failure->cause));
  EXPECT_TRUE(failure->tell_peer);
  EXPECT_FALSE(other.Next());
}

TEST(OpenHandshake, TellsAPeerWithNoVersionInCommon) {
  std::string hello = HelloOf(1).Encode();
  hello[0] = hello[2] = kWireVersion + 1;
  const auto failure =
      OpenHandshake(false, HelloOf(2))
          .OnFrame({FrameType::kHello, 0, 0, kHelloMagic}, hello);
  ASSERT_TRUE(failure);
  EXPECT_TRUE(absl::IsFailedPrecondition(failure->cause));
  EXPECT_TRUE(failure->tell_peer);
}

TEST(OpenHandshake, SaysNothingToAStranger) {
  for (const Frame frame :
       {Frame{FrameType::kHello, 0, 0, kHelloMagic + 1},
        Frame{FrameType::kHello, 0, Frame::kMaxWhole + 1, kHelloMagic},
        Frame{FrameType::kReady}, Frame{FrameType::kData}}) {
    OpenHandshake other(false, HelloOf(2));
    const auto failure = other.OnFrame(frame, HelloOf(1).Encode());
    ASSERT_TRUE(failure);
    EXPECT_TRUE(absl::IsUnavailable(failure->cause));
    EXPECT_FALSE(failure->tell_peer);
  }
}

TEST(OpenHandshake, RefusesFramesOutOfTurn) {
  OpenHandshake dialler(true, HelloOf(1, 77));
  OpenHandshake other(false, HelloOf(2));
  const OpenHandshake::Step hello = dialler.Next().value();
  EXPECT_TRUE(OpenHandshake(dialler).OnFrame({FrameType::kReady}, ""));
  EXPECT_FALSE(other.OnFrame(hello.frame, hello.payload));
  EXPECT_TRUE(OpenHandshake(other).OnFrame({FrameType::kReady}, ""));
  EXPECT_TRUE(OpenHandshake(other).OnFrame(hello.frame, hello.payload));
}

}  // namespace
}  // namespace weft::internal
