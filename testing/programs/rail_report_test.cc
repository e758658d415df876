// What `weft perf` says of rails that a test cannot arrange to have.

#include "weft/tools/cli/rail_report.h"

#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/transport/insight.h"

namespace weft::cli {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

TEST(RailReport, GivesEachRailsShare) {
  const std::vector<Rail> rails = {
      {"mlx5_0:1", "mlx5_2:1", Rail::State::kUp, 3000},
      {"mlx5_1:1", "mlx5_3:1", Rail::State::kDown, 1000}};
  EXPECT_THAT(RailsAsText(rails),
              ContainsRegex("\nmlx5_0:1 +mlx5_2:1 +up +3000 +75.0%\n"
                            "mlx5_1:1 +mlx5_3:1 +down +1000 +25.0%\n$"));
  EXPECT_THAT(RailsAsJson(rails).text(),
              HasSubstr(R"({"local":"mlx5_1:1","remote":"mlx5_3:1",)"
                        R"("state":"down","bytes":1000,"share":0.25}])"));
}

TEST(RailReport, GivesNoShareOfNothing) {
  const std::vector<Rail> idle = {{"a:1", "b:1", Rail::State::kConnecting, 0}};
  EXPECT_THAT(RailsAsText(idle), ContainsRegex("connecting +0 +0.0%"));
  EXPECT_EQ(RailsAsText({}), "");
  EXPECT_EQ(RailsAsJson({}).text(), "[]");
}

TEST(RailReport, KeepsAPeersTextAsText) {
  const std::vector<Rail> rails = {
      {.local = "a:1", .remote = "\x1b[2J\n\"\x9b"}};
  EXPECT_THAT(RailsAsText(rails), HasSubstr(R"(\x1b[2J\n\"\x9b)"));
  EXPECT_THAT(RailsAsJson(rails).text(),
              HasSubstr("\"\\u001b[2J\\u000a\\\"\\u009b\""));
}

}  // namespace
}  // namespace weft::cli
