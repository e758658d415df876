#include "weft/transport/internal/wire/rail_format.h"

#include <cstddef>
#include <string>

#include "absl/strings/escaping.h"
#include "gtest/gtest.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/wire/frame.h"

namespace weft::internal {
namespace {

PortList OnePort() {
  return {{{"a", 2, backend::Port::Kind::kIpv6, {0xfd}, 64, 4}}, 1, 8, 0};
}

TEST(RailFormat, IsPinned) {
  EXPECT_EQ(static_cast<int>(FrameType::kRail), 34);
  using enum RailFrame;
  int number = 0;
  for (const RailFrame kind : {kGreeting, kBytes, kAck, kPorts, kWanted,
                               kTicket, kStopped, kAskWindow, kWindow}) {
    EXPECT_EQ(static_cast<int>(kind), number++);
  }
  EXPECT_EQ(absl::BytesToHexString(OnePort().Encode()),
            "01000000080001"
            "19000000010000006102024004fd000000000000000000000000000000");
  EXPECT_EQ(absl::BytesToHexString(RailWish{1, 2, true}.Encode()),
            "0100000000000000020000000000000001");
  const std::string window = WindowKey{1, 2, "k"}.Encode();
  EXPECT_EQ(window.substr(0, 8), "RWWINDOW");
  EXPECT_EQ(absl::BytesToHexString(window.substr(8)),
            "01000000000000000200000000000000010000006b");
  EXPECT_EQ(
      absl::BytesToHexString(FabricTicket{"a", "b", 3, "c", 4, 5, 6}.Encode()),
      "0100000061010000006203000100000063040506");
}

TEST(RailFormat, AListOfPortsMayGrowButNotShrink) {
  const std::string bytes = OnePort().Encode();
  EXPECT_EQ(PortList::Decode(bytes + "later")->Encode(), bytes);
  for (size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_FALSE(PortList::Decode(bytes.substr(0, size)).ok()) << size;
  }
}

}  // namespace
}  // namespace weft::internal
