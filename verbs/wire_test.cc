#include "weft/verbs/wire.h"

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "gtest/gtest.h"
#include "weft/transport/device.h"

namespace weft::verbs {
namespace {

constexpr Terms kTerms = {2, IBV_MTU_1024, 16, 0x0140};
constexpr Ticket kTicket = {
    kTerms,
    {GidType::kRoceV2,
     {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, 0, 1},
     0x0102,
     true},
    0x030405,
    0x060708};
const Key kKey = {0x1122334455667788, {{0, 0xa1a2a3a4}, {3, 0xb1b2b3b4}}};

TEST(WireTest, HeaderIsPinned) {
  std::array<std::byte, Header::kSize> bytes;
  Header{Header::Kind::kGoodbye, {0x0304, 5}}.Store(bytes.data());
  EXPECT_EQ(bytes, (std::array{std::byte{2}, std::byte{5}, std::byte{4},
                               std::byte{3}}));
  const Header header = Header::Load(bytes.data());
  EXPECT_EQ(header.kind, Header::Kind::kGoodbye);
  EXPECT_EQ(header.credits.count, 0x0304);
  EXPECT_EQ(header.credits.large, 5);
}

TEST(WireTest, TermsArePinnedAndMayBePadded) {
  const std::string bytes = EncodeTerms(kTerms);
  EXPECT_EQ(absl::BytesToHexString(bytes), "09005756010203104001ff");
  EXPECT_EQ(DecodeTerms(bytes + std::string(48, '\0')).value(), kTerms);
}

TEST(WireTest, RefusesTermsThatCannotWork) {
  EXPECT_FALSE(DecodeTerms("GET / HTTP/1.1").ok());
  EXPECT_FALSE(DecodeTerms(EncodeTerms({0, ibv_mtu{}, 1, 4})).ok());
  EXPECT_FALSE(DecodeTerms(EncodeTerms({0, IBV_MTU_256, 0, 4})).ok());
  EXPECT_FALSE(DecodeTerms(EncodeTerms({0, IBV_MTU_256, 1, 3})).ok());
  std::string newer = EncodeTerms(kTerms);
  ++newer[4];
  EXPECT_FALSE(DecodeTerms(newer).ok());
}

TEST(WireTest, OnlyTheUsersRejectionIsPermissionDenied) {
  const std::string rejected = EncodeRefusal(Refusal::kRejected);
  EXPECT_EQ(absl::BytesToHexString(rejected), "575601");
  EXPECT_TRUE(absl::IsPermissionDenied(RefusalStatus(rejected)));
  for (const std::string& bytes :
       {EncodeRefusal(Refusal::kRoute), EncodeRefusal(Refusal::kVersion),
        EncodeRefusal(Refusal::kResources), std::string(148, '\0'),
        std::string()}) {
    EXPECT_TRUE(absl::IsUnavailable(RefusalStatus(bytes)));
  }
}

TEST(WireTest, TicketIsPinned) {
  const std::string bytes = EncodeTicket(kTicket);
  EXPECT_EQ(absl::BytesToHexString(bytes),
            "5756010203104001"
            "0200000000000000000000ffff0a000001020101"
            "0504030008070600");
  EXPECT_EQ(DecodeTicket(bytes).value(), kTicket);
}

TEST(WireTest, KeyIsPinned) {
  const std::string bytes = EncodeKey(kKey);
  EXPECT_EQ(absl::BytesToHexString(bytes),
            "0188776655443322110200a4a3a2a103b4b3b2b1");
  EXPECT_EQ(DecodeKey(bytes).value(), kKey);
  EXPECT_EQ(kKey.On(3)->rkey, 0xb1b2b3b4);
  EXPECT_EQ(kKey.On(1), nullptr);
}

TEST(WireTest, RelaxedKeysArePinnedAtTheEnd) {
  Key key = kKey;
  key.entries[1].relaxed_rkey = 0xc1c2c3c4;
  EXPECT_EQ(EncodeKey(key),
            EncodeKey(kKey) + absl::HexStringToBytes("00000000c4c3c2c1"));
  EXPECT_EQ(DecodeKey(EncodeKey(key) + "newer").value(), key);
}

TEST(WireTest, LaterTermsArePinnedAtTheEnd) {
  Ticket ticket = kTicket;
  ticket.terms.serves_atomics = false;
  ticket.terms.word = {0x1112131415161718, 0x21222324};
  const std::string later =
      absl::HexStringToBytes("01181716151413121124232221");
  EXPECT_EQ(EncodeTicket(ticket), EncodeTicket(kTicket) + later);
  EXPECT_EQ(DecodeTicket(EncodeTicket(ticket) + "newer").value(), ticket);
  EXPECT_EQ(EncodeTerms(ticket.terms), EncodeTerms(kTerms) + later);
  EXPECT_EQ(DecodeTerms(EncodeTerms(ticket.terms) + "newer").value(),
            ticket.terms);
}

TEST(WireTest, RefusesKeysAndTicketsThatAreCutShortButNotLongerOnes) {
  const std::string key = EncodeKey(kKey);
  for (size_t size = 0; size < key.size(); ++size) {
    EXPECT_FALSE(DecodeKey(key.substr(0, size)).ok());
  }
  EXPECT_EQ(DecodeKey(key + "x").value(), kKey);
  const std::string ticket = EncodeTicket(kTicket);
  for (size_t size = 0; size < ticket.size(); ++size) {
    EXPECT_FALSE(DecodeTicket(ticket.substr(0, size)).ok());
  }
  EXPECT_EQ(DecodeTicket(ticket + "x").value(), kTicket);
}

}  // namespace
}  // namespace weft::verbs
