#include <cstddef>
#include <string>

#include "gtest/gtest.h"
#include "weft/testing/fuzz/targets.h"
#include "weft/testing/fuzz/victim.h"
#include "weft/testing/memory/dice.h"
#include "weft/transport/internal/wire.h"

namespace weft::testing::fuzz {
namespace {

using internal::FrameType;

// The bodies make their own checks.
TEST(Fuzz, EachTargetSurvivesMutationsOfItsSample) {
  for (const Target& target : Targets()) {
    Dice dice(1);
    for (int round = 0; round < 1000; ++round) {
      std::string input = target.sample();
      for (int edits = round % 4; edits > 0; --edits) {
        input[dice.Between(0, input.size() - 1)] =
            static_cast<char>(dice.Between(0, dice.Chance(0.5) ? 15 : 255));
      }
      if (dice.Chance(0.2)) input.resize(dice.Between(0, input.size()));
      target.run(input);
    }
  }
}

void ExpectLost(Victim& victim, const std::string& cause) {
  const std::string status = victim.endpoint().status().ToString();
  EXPECT_TRUE(status.starts_with("UNAVAILABLE")) << status;
  EXPECT_NE(status.find(cause), std::string::npos) << status;
}

TEST(RoguePeer, OneByteBeyondItsCreditLosesTheEndpoint) {
  constexpr size_t kCredit = internal::LaneCapacity(Victim::kWindow);
  for (const auto lane :
       {internal::kStreamLane, internal::kMessageLane, internal::kGroupLane}) {
    Victim victim;
    victim.Greet();
    victim.Feed(
        Encode({FrameType::kData, lane, kCredit}, std::string(kCredit, '\0')));
    EXPECT_TRUE(victim.endpoint().status().ok());
    victim.Feed(Encode({FrameType::kData, lane, 1}, "x"));
    ExpectLost(victim, "beyond its credit");
  }
}

TEST(RoguePeer, AFloodOfRequestsLosesTheEndpoint) {
  Victim victim;
  victim.Greet();
  victim.StopReading();
  // Acknowledgements fill the link, so that every later answer has to wait.
  for (int i = 0; i < 64; ++i) victim.Feed(Encode({FrameType::kSync}));
  std::string gets;
  for (size_t i = 1; i < internal::kMaxRequests; ++i) {
    gets += Encode({FrameType::kGet, 0, 1});
  }
  victim.Feed(gets);
  EXPECT_TRUE(victim.endpoint().status().ok());
  victim.Feed(Encode({FrameType::kGet, 0, 1}));
  ExpectLost(victim, "too many requests");
}

}  // namespace
}  // namespace weft::testing::fuzz
