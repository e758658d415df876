#include "weft/transport/internal/host/address.h"

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {
namespace {

std::string Resolved(const std::string& text) {
  const auto parsed = ParseAddress(text);
  if (!parsed.ok()) return parsed.status().ToString();
  const auto host = ResolveHost(parsed->host);
  if (!host.ok()) return host.status().ToString();
  backend::SocketAddress address = host->addresses[0];
  address.set_port(parsed->port);
  return address.ToString();
}

TEST(Address, TakesWhatPeopleType) {
  EXPECT_EQ(Resolved("127.0.0.1:4711"), "127.0.0.1:4711");
  EXPECT_EQ(Resolved("  UCX://LocalHost:4711/\n"), "127.0.0.1:4711");
  EXPECT_EQ(Resolved("127.0.0.1 : 65535"), "127.0.0.1:65535");
  EXPECT_EQ(Resolved("[::1]:0"), "[::1]:0");
  EXPECT_EQ(Resolved("[::ffff:127.0.0.1]:7"), "127.0.0.1:7");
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

TEST(Address, OnlyANameNeedsALookup) {
  EXPECT_TRUE(NumericHost("127.0.1.1") && NumericHost("::1"));
  EXPECT_FALSE(NumericHost("localhost"));
}

TEST(Address, LoopbackThatWasAskedForIsNotThisHostsOwnName) {
  for (const char* host : {"localhost", "127.0.1.1"}) {
    EXPECT_FALSE(ResolveHost(host).value().own_name) << host;
  }
}

TEST(Address, FindsItsInterface) {
  EXPECT_EQ(InterfaceWith(NumericHost("127.0.0.1").value()), "lo");
  EXPECT_EQ(InterfaceWith(NumericHost("127.0.1.1").value()), "lo");
  EXPECT_EQ(InterfaceWith(NumericHost("203.0.113.9").value()), "");
}

TEST(Address, StaysOnTheAllowedInterface) {
  const auto confined = ConfineToInterfaces(*NumericAddress(":80"), {"lo"});
  ASSERT_TRUE(confined.ok()) << confined.status();
  EXPECT_EQ(confined->ToString(), "127.0.0.1:80");
  EXPECT_EQ(ConfineToInterfaces(*NumericAddress("192.0.2.1:80"), {"lo"})
                .status()
                .code(),
            absl::StatusCode::kUnavailable);
}

}  // namespace
}  // namespace weft::internal
