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

constexpr Frame kHelloFrame = {FrameType::kHello, 0, 0, kHelloMagic};

auto PassHello(OpenHandshake& from, OpenHandshake& to) {
  return to.OnFrame(kHelloFrame, from.TakeHello().value());
}

TEST(OpenHandshake, EachSideIsDoneOnlyOnceBothDirectionsWork) {
  OpenHandshake dialler(true, HelloOf(1, 77));
  OpenHandshake other(false, HelloOf(2));
  EXPECT_FALSE(other.TakeHello());

  EXPECT_FALSE(PassHello(dialler, other));
  EXPECT_FALSE(dialler.TakeHello() || dialler.greeted());
  EXPECT_FALSE(PassHello(other, dialler));
  EXPECT_TRUE(dialler.greeted() && other.greeted());
  EXPECT_FALSE(other.TakeHello() || other.heard_last());
  EXPECT_FALSE(other.OnFrame(dialler.TakeLast(), ""));
  EXPECT_TRUE(other.heard_last() && !dialler.heard_last());
  EXPECT_FALSE(dialler.OnFrame(other.TakeLast(), ""));

  EXPECT_TRUE(dialler.heard_last());
  EXPECT_EQ(dialler.peer().incarnation, 2U);
  EXPECT_EQ(other.peer().incarnation, 1U);
  EXPECT_EQ(dialler.connection(), 77U);
  EXPECT_EQ(other.connection(), 77U);
}

TEST(OpenHandshake, TellsAPeerWithAnotherInvitation) {
  OpenHandshake dialler(true, HelloOf(1, 77, 5));
  OpenHandshake other(false, HelloOf(2, 0, 6));
  const auto failure = PassHello(dialler, other);
  ASSERT_TRUE(failure);
  EXPECT_TRUE(absl::IsPermissionDenied(failure->cause));
  EXPECT_TRUE(failure->tell_peer);
  EXPECT_FALSE(other.TakeHello());
}

TEST(OpenHandshake, TellsAPeerWithNoVersionInCommon) {
  for (const char version : {kWireVersion - 1, kWireVersion + 1}) {
    std::string hello = HelloOf(1).Encode();
    hello[0] = hello[2] = version;
    const auto failure =
        OpenHandshake(false, HelloOf(2)).OnFrame(kHelloFrame, hello);
    ASSERT_TRUE(failure);
    EXPECT_TRUE(absl::IsFailedPrecondition(failure->cause));
    EXPECT_TRUE(failure->tell_peer);
  }
}

TEST(OpenHandshake, SaysNothingToAStranger) {
  for (const Frame frame :
       {Frame{FrameType::kHello, 0, 0, kHelloMagic + 1},
        Frame{FrameType::kReady}, Frame{FrameType::kData}}) {
    OpenHandshake other(false, HelloOf(2));
    const auto failure = other.OnFrame(frame, HelloOf(1).Encode());
    ASSERT_TRUE(failure);
    EXPECT_TRUE(absl::IsUnavailable(failure->cause));
    EXPECT_FALSE(failure->tell_peer);
  }
}

TEST(OpenHandshake, RefusesFramesOutOfTurnOrForAnotherConnection) {
  constexpr Frame kReady = {FrameType::kReady, 0, 0, 77};
  OpenHandshake dialler(true, HelloOf(1, 77));
  OpenHandshake other(false, HelloOf(2));
  EXPECT_TRUE(OpenHandshake(dialler).OnFrame(kReady, ""));
  EXPECT_FALSE(PassHello(dialler, other));
  EXPECT_TRUE(OpenHandshake(other).OnFrame(kReady, ""));
  EXPECT_TRUE(OpenHandshake(other).OnFrame(kHelloFrame, HelloOf(1).Encode()));
  EXPECT_FALSE(PassHello(other, dialler));
  EXPECT_TRUE(dialler.OnFrame({FrameType::kWelcome, 0, 0, 77}, ""));
  EXPECT_TRUE(other.OnFrame({FrameType::kReady, 0, 0, 78}, ""));
}

absl::Status Common(const char* ours, uint64_t our_features, const char* theirs,
                    uint64_t their_features) {
  Hello own = HelloOf(1);
  own.backend = ours;
  own.features = our_features;
  Hello peer = HelloOf(2);
  peer.backend = theirs;
  peer.features = their_features;
  OpenHandshake handshake(false, own);
  EXPECT_FALSE(handshake.OnFrame(kHelloFrame, peer.Encode()));
  return handshake.CommonBackend();
}

TEST(OpenHandshake, TriesForTheBackendWithRdmaOrOnRequest) {
  EXPECT_TRUE(Common("ucx", Hello::kRdma, "ucx", Hello::kRdma).ok());
  EXPECT_TRUE(Common("ucx", 0, "ucx", Hello::kInsists).ok());
  EXPECT_TRUE(Common("ucx", Hello::kPrefers, "ucx", 0).ok());
  EXPECT_FALSE(Common("ucx", Hello::kRdma, "ucx", 0).ok());
  EXPECT_FALSE(Common("ucx", Hello::kRdma, "verbs", Hello::kRdma).ok());
}

TEST(OpenHandshake, NamesAnotherBackendAsText) {
  EXPECT_NE(Common("ucx", 0, "a\nb", 0).message().find(R"("a\nb")"),
            std::string::npos);
}

}  // namespace
}  // namespace weft::internal
