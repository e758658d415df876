#include "weft/transport/internal/host/address.h"

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "gtest/gtest.h"

namespace weft::internal {
namespace {

std::string Resolved(const std::string& text) {
  const auto address = ResolveAddress(text, "ucx");
  return address.ok() ? address->ToString() : address.status().ToString();
}

TEST(Address, TakesWhatPeopleType) {
  EXPECT_EQ(Resolved("127.0.0.1:4711"), "127.0.0.1:4711");
  EXPECT_EQ(Resolved("  UCX://LocalHost:4711/\n"), "127.0.0.1:4711");
  EXPECT_EQ(Resolved("127.0.0.1 : 65535"), "127.0.0.1:65535");
  EXPECT_EQ(Resolved("[::1]:0"), "[::1]:0");
  EXPECT_EQ(Resolved(":80"), "0.0.0.0:80");
  EXPECT_EQ(Resolved("*:80"), "0.0.0.0:80");
}

TEST(Address, NamesWhatIsWrong) {
  for (const auto& [text, cause] : {
           std::pair{"", "no port"},
           {"localhost", "no port"},
           {"[::1]", "no port"},
           {"localhost:", "0 to 65535"},
           {"localhost:65536", "0 to 65535"},
           {"localhost:-1", "0 to 65535"},
           {"localhost:http", "0 to 65535"},
           {"::1:80", "brackets"},
           {"a\nb:80", R"("a\nb:80" has a malformed host)"},
       }) {
    const absl::Status status = ParseAddress(text).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status) &&
                absl::StrContains(status.message(), cause))
        << text << ": " << status;
  }
}

TEST(Address, RefusesAnotherBackends) {
  EXPECT_EQ(ResolveAddress("verbs://127.0.0.1:1", "ucx").status().code(),
            absl::StatusCode::kFailedPrecondition);
}

TEST(Address, StaysOnTheAllowedInterface) {
  const auto confined =
      ConfineToInterfaces(*ResolveAddress(":80", "ucx"), {"lo"});
  ASSERT_TRUE(confined.ok()) << confined.status();
  EXPECT_EQ(confined->ToString(), "127.0.0.1:80");
  EXPECT_EQ(ConfineToInterfaces(*ResolveAddress("192.0.2.1:80", "ucx"), {"lo"})
                .status()
                .code(),
            absl::StatusCode::kUnavailable);
}

}  // namespace
}  // namespace weft::internal
