// These bytes are version 1. A change to them needs a new kWireVersion.

#include "weft/ucx/wire.h"

#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/ucx/segment.h"

namespace weft::ucx {
namespace {

using ::testing::HasSubstr;

constexpr SegmentName kName = {.id = 0x0a0b, .nonce = 0x0c0d, .size = 0x0e0f};

TEST(WireTest, AGreetingHasFixedBytes) {
  const std::string bytes =
      Greeting{.domain = 0x0102, .ring = kName, .mtu = 1024, .beacon = "ab"}
          .Encode();
  EXPECT_EQ(Greeting::Size(bytes.substr(0, Greeting::kFixedSize)),
            bytes.size());
  EXPECT_EQ(absl::BytesToHexString(bytes),
            "5755435801"
            "0201000000000000"
            "0b0a00000d0c0000000000000f0e000000000000"
            "0004"
            "02006162");
  EXPECT_EQ(Greeting::Decode(bytes)->beacon, "ab");
  EXPECT_EQ(Greeting::Decode(bytes)->mtu, 1024);
  EXPECT_EQ(Greeting::Decode(bytes)->domain, 0x0102U);
  EXPECT_EQ(Greeting::Decode(bytes)->ring, kName);
  EXPECT_EQ(kRingTaken, 'R');
  EXPECT_EQ(kRingDeclined, 'S');
}

TEST(WireTest, AForeignGreetingIsRefused) {
  std::string bytes = Greeting{.beacon = "ab"}.Encode();
  bytes[4] = 2;
  EXPECT_EQ(Greeting::Size(bytes), Greeting::kFixedSize);
  EXPECT_THAT(Greeting::Decode(bytes).status().ToString(),
              HasSubstr("version 2"));
  bytes[0] = 'x';
  EXPECT_THAT(Greeting::Decode(bytes).status().ToString(),
              HasSubstr("not Weft"));
}

TEST(WireTest, AKeyHasFixedBytes) {
  const std::string bytes =
      Key{.segment = kName, .writable = true, .address = 0x0304, .rkey = "ab"}
          .Encode();
  EXPECT_EQ(absl::BytesToHexString(bytes),
            "01"
            "0b0a00000d0c0000000000000f0e000000000000"
            "01"
            "0403000000000000"
            "020000006162");
  EXPECT_EQ(Key::Decode(bytes)->Encode(), bytes);
}

TEST(WireTest, AKeyOfAnotherLengthOrVersionIsRefused) {
  const std::string bytes = Key{.rkey = "ab"}.Encode();
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(Key::Decode(bytes.substr(0, size)).ok()) << size;
  }
  EXPECT_FALSE(Key::Decode(bytes + "x").ok());
  EXPECT_EQ(Key::Decode("\2" + bytes.substr(1)).status().code(),
            absl::StatusCode::kInvalidArgument);
}

}  // namespace
}  // namespace weft::ucx
