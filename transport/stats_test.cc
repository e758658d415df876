#include "weft/transport/stats.h"

#include <cstdlib>
#include <fstream>
#include <string>

#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace weft {
namespace {

using ::testing::HasSubstr;

// Runs `promtool check metrics`. `./dev` installs it, and names it.
bool PromtoolAccepts(const std::string& text) {
  const std::string path = ::testing::TempDir() + "metrics.txt";
  std::ofstream(path) << text;
  const std::string command =
      R"("${WEFT_PROMTOOL:-promtool}" check metrics <')" + path + "'";
  return std::system(command.c_str()) == 0;
}

Stats Busy() {
  Stats stats;
  stats.native_bytes = 1;
  stats.mapped_bytes = 2;
  stats.checked_bytes = 3;
  stats.sent_bytes = 4;
  stats.received_bytes = 5;
  stats.rails = {{"mlx5_0:1", "mlx5_2:1", 6}};
  stats.bytes_in_flight = 7;
  stats.pinned_bytes = 8;
  stats.timeouts = 9;
  stats.failovers = 10;
  stats.fallbacks = {{"grant", 11}};
  stats.latency = {{{absl::Nanoseconds(2500), 1},
                    {absl::Seconds(1), 2},
                    {absl::InfiniteDuration(), 4}},
                   absl::Seconds(100'000) + absl::Microseconds(1)};
  return stats;
}

TEST(Prometheus, HasEveryField) {
  const std::string text = Busy().ToPrometheus();
  for (const std::string line : {
           R"(weft_transfer_bytes_total{path="native"} 1)",
           R"(weft_transfer_bytes_total{path="mapped"} 2)",
           R"(weft_transfer_bytes_total{path="checked"} 3)",
           R"(weft_sent_bytes_total 4)",
           R"(weft_received_bytes_total 5)",
           R"(weft_rail_bytes_total{local="mlx5_0:1",remote="mlx5_2:1"} 6)",
           R"(weft_in_flight_bytes 7)",
           R"(weft_pinned_bytes 8)",
           R"(weft_timeouts_total 9)",
           R"(weft_failovers_total 10)",
           R"(weft_fallbacks_total{reason="grant"} 11)",
           R"(weft_transfer_duration_seconds_bucket{le="2.5e-06"} 1)",
           R"(weft_transfer_duration_seconds_bucket{le="1"} 3)",
           R"(weft_transfer_duration_seconds_bucket{le="+Inf"} 7)",
           R"(weft_transfer_duration_seconds_sum 100000.000001)",
           R"(weft_transfer_duration_seconds_count 7)",
       }) {
    EXPECT_THAT(text, HasSubstr("\n" + line + "\n"));
  }
  EXPECT_TRUE(PromtoolAccepts(text));
  EXPECT_TRUE(PromtoolAccepts(Stats().ToPrometheus()));
}

TEST(Prometheus, APeersTextStaysText) {
  Stats stats;
  stats.rails = {{"a", "\"} 1\nweft_forged 1\\", 1}, {"b", "", 2}};
  for (int byte = 0; byte < 256; ++byte) {
    stats.rails[1].remote += static_cast<char>(byte);
  }
  const std::string text = stats.ToPrometheus();
  EXPECT_THAT(text, HasSubstr(R"(remote="\"} 1\\x0aweft_forged 1\\"} 1)"));
  EXPECT_TRUE(PromtoolAccepts(text));
}

TEST(Prometheus, NamesThatLookAlikeShareASeries) {
  Stats stats;
  stats.rails = {{"a", "\xff", 1}, {"a", "\\xff", 2}};
  EXPECT_THAT(stats.ToPrometheus(), HasSubstr(R"(counter
weft_rail_bytes_total{local="a",remote="\\xff"} 3
#)"));
}

TEST(Prometheus, PromtoolCanRefuse) {
  const std::string start = "# HELP a_bytes A.\n# TYPE a_bytes gauge\n";
  EXPECT_TRUE(PromtoolAccepts(start + "a_bytes{b=\"c\"} 1\n"));
  EXPECT_FALSE(PromtoolAccepts(start + "a_bytes{b=\"\xff\"} 1\n"));
}

}  // namespace
}  // namespace weft
