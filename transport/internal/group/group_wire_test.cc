// Members of different releases meet, so these bytes change only with
// kGroupVersion.

#include "weft/transport/internal/group/group_wire.h"

#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace weft::internal {
namespace {

using ::testing::HasSubstr;

const Introduction kMember = {.rank = 1,
                              .size = 2,
                              .patience = absl::Milliseconds(258),
                              .job_id = "job",
                              .tickets = {"ab", ""}};

std::string Hex(const std::string& bytes) {
  return absl::BytesToHexString(bytes);
}

TEST(GroupWire, MessagesArePinned) {
  EXPECT_EQ(Hex(EncodeGroupMessage(GroupStep::kAllGather, 0x0102, "hi")),
            "01030002010000000000006869");
  EXPECT_EQ(Hex(EncodeGroupFailure(GroupStep::kBarrier, 7,
                                   absl::UnavailableError("no"))),
            "01050e07000000000000006e6f");
  EXPECT_EQ(static_cast<int>(GroupStep::kJoin), 1);
  EXPECT_EQ(static_cast<int>(GroupStep::kStart), 2);
  EXPECT_EQ(static_cast<int>(GroupStep::kKeys), 4);
  EXPECT_EQ(static_cast<int>(GroupStep::kLeave), 6);
  EXPECT_EQ(static_cast<int>(GroupStep::kBroadcast), 7);
  EXPECT_EQ(Hex(EncodeBroadcastPlan({.root = 1, .size = 2, .chunk = 3})),
            "0100000002000000000000000300000000000000");
}

TEST(GroupWire, IntroductionIsPinned) {
  const std::string bytes = EncodeIntroduction(kMember);
  EXPECT_EQ(Hex(bytes),
            "010000000200000002010000"
            "030000006a6f62"
            "0200000002000000616200000000");
  const auto decoded = DecodeIntroduction(bytes);
  ASSERT_TRUE(decoded.ok()) << decoded.status();
  EXPECT_EQ(EncodeIntroduction(*decoded), bytes);
}

TEST(GroupWire, AFailureKeepsItsCodeAndIsEscaped) {
  const auto message = DecodeGroupMessage(
      EncodeGroupFailure(GroupStep::kKeys, 9, absl::AbortedError("a\nb\xff")));
  ASSERT_TRUE(message.ok()) << message.status();
  EXPECT_EQ(message->step, GroupStep::kKeys);
  EXPECT_EQ(message->sequence, 9u);
  EXPECT_EQ(message->body.status(), absl::AbortedError("a\\x0ab\\xff"));
}

TEST(GroupWire, AnotherVersionIsNamed) {
  EXPECT_THAT(DecodeGroupMessage("\x02").status().ToString(),
              HasSubstr("version 2"));
}

TEST(GroupWire, TruncatedAndInconsistentJoinsAreRefused) {
  const auto join = [](const Introduction& member) {
    return EncodeGroupMessage(GroupStep::kJoin, 0, EncodeIntroduction(member));
  };
  const auto refused = [](const std::string& bytes) {
    return absl::IsInvalidArgument(DecodeJoin(bytes).status());
  };
  const std::string whole = join(kMember);
  EXPECT_TRUE(DecodeJoin(whole).ok());
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(refused(whole.substr(0, size))) << size;
  }
  EXPECT_TRUE(refused(whole + "x"));
  EXPECT_TRUE(refused(join({.rank = 2, .size = 2})));
  EXPECT_TRUE(refused(join({.rank = -1, .size = 2})));
  EXPECT_TRUE(refused(join({.rank = 1, .size = 2, .tickets = {"one"}})));
}

}  // namespace
}  // namespace weft::internal
