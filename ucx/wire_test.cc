// These bytes are version 2. Only a field at the end needs no new kWireVersion.

#include "weft/ucx/wire.h"

#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace weft::ucx {
namespace {

using ::testing::HasSubstr;

TEST(WireTest, AGreetingHasFixedBytes) {
  const std::string bytes = Greeting{.beacon = "ab"}.Encode();
  EXPECT_EQ(Greeting::Size(bytes.substr(0, Greeting::kFixedSize)),
            bytes.size());
  EXPECT_EQ(absl::BytesToHexString(bytes), "57554358020600020000006162");
  EXPECT_EQ(Greeting::Decode(bytes + "later")->beacon, "ab");
}

TEST(WireTest, AGreetingEndsWithADeviceOtherThanTheFirst) {
  const std::string bytes = Greeting{.beacon = "ab", .device = 3}.Encode();
  EXPECT_EQ(absl::BytesToHexString(bytes), "5755435802070002000000616203");
  EXPECT_EQ(Greeting::Decode(bytes)->device, 3);
  EXPECT_EQ(Greeting::Decode(Greeting{.beacon = "ab"}.Encode())->device, 0);
}

TEST(WireTest, AForeignGreetingIsRefused) {
  for (const size_t changed : {0, 4}) {
    std::string bytes = Greeting{.beacon = "ab"}.Encode();
    bytes[changed] = 1;
    EXPECT_EQ(Greeting::Size(bytes), Greeting::kFixedSize);
    EXPECT_THAT(Greeting::Decode(bytes).status().ToString(),
                HasSubstr("not this version of Weft"));
  }
}

TEST(WireTest, AKeyHasFixedBytes) {
  const std::string bytes = Key{.address = 0x0304, .rkey = "ab"}.Encode();
  EXPECT_EQ(absl::BytesToHexString(bytes), "020403000000000000020000006162");
  EXPECT_EQ(Key::Decode(bytes + "later")->Encode(), bytes);
}

TEST(WireTest, AKeyOfSeveralDevicesServesOnlyThose) {
  const std::string bytes =
      Key{.address = 4, .by_device = {{0, "a"}, {2, "b"}}}.Encode();
  EXPECT_EQ(absl::BytesToHexString(bytes),
            "02040000000000000000000000"
            "0500000000000000"
            "0100000061"
            "0100000062");
  const Key key = Key::Decode(bytes + "later").value();
  EXPECT_EQ(key.devices(), 5U);
  EXPECT_EQ(key.RkeyOn(1), "");
  EXPECT_EQ(key.RkeyOn(2), "b");
  EXPECT_FALSE(Key::Decode(bytes.substr(0, bytes.size() - 1)).ok());
}

TEST(WireTest, EqualHardwareKeysOnTwoDevicesDiffer) {
  const std::string rkey =
      absl::HexStringToBytes("0100000000000000000444332211");
  const Key key = {.by_device = {{0, rkey}, {1, rkey}}};
  EXPECT_THAT(key.HardwareKeys(),
              ::testing::ElementsAre(0x1122'3344, 0x100'1122'3344));
}

TEST(WireTest, HardwareKeysAreFoundForEachDomainThatHasOne) {
  // Domains 0, 2 and 3, and host memory. Then each one's size and bytes.
  const Key key = {.rkey = absl::HexStringToBytes("0d00000000000000"
                                                  "00"
                                                  "00"
                                                  "0844332211ffffffff"
                                                  "0401000000")};
  EXPECT_THAT(key.HardwareKeys(),
              ::testing::ElementsAre(0x2'1122'3344, 0x3'0000'0001));
}

TEST(WireTest, AKeyThatIsShortOrOfAnotherVersionIsRefused) {
  const std::string bytes = Key{.rkey = "ab"}.Encode();
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(Key::Decode(bytes.substr(0, size)).ok()) << size;
  }
  EXPECT_EQ(Key::Decode("\3" + bytes.substr(1)).status().code(),
            absl::StatusCode::kInvalidArgument);
}

}  // namespace
}  // namespace weft::ucx
