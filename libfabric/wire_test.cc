#include "weft/libfabric/wire.h"

#include <cstddef>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "gtest/gtest.h"

namespace weft::libfabric {
namespace {

// Users store keys, so these bytes must always parse.
TEST(Key, KeepsItsBytes) {
  const std::vector<KeyEntry> entries = {{0, {0x7f0000001000, 0x1234}},
                                         {3, {0, 0x0102030405060708}}};
  const std::string bytes = absl::HexStringToBytes(
      "00"
      "00100000007f0000"
      "3412000000000000"
      "03"
      "0000000000000000"
      "0807060504030201");
  EXPECT_EQ(EncodeKey(entries), bytes);
  EXPECT_EQ(DecodeKey(bytes).value(), entries);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_EQ(DecodeKey(bytes.substr(0, size)).ok(), size == 17) << size;
  }
  EXPECT_FALSE(DecodeKey("\x40" + bytes.substr(1)).ok());
}

TEST(Ticket, MayGrowAndMayNotShrink) {
  Ticket ticket = {"efa", "where", 7, 1, 32, 65536, {4096, 9}, 1024};
  const std::string bytes = ticket.Encode();
  EXPECT_EQ(Ticket::Decode(bytes + "later").value(), ticket);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(Ticket::Decode(bytes.substr(0, size)).ok()) << size;
  }
  ticket.depth = Ticket::kMinDepth - 1;
  EXPECT_FALSE(Ticket::Decode(ticket.Encode()).ok());
}

}  // namespace
}  // namespace weft::libfabric
