#include "weft/transport/internal/host/rdma_port.h"

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/address.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/internal/host/ports.h"
#include "weft/transport/options.h"

namespace weft::internal {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

Device Port(const char* name, LinkLayer layer, double gbps,
            const char* interface, const std::vector<Gid>& gids) {
  return {.name = name,
          .link_layer = layer,
          .gbps = gbps,
          .gids = gids,
          .interfaces = {interface}};
}

InterfaceAddress Own(const char* interface, const char* address) {
  return {interface, NumericAddress(address).value(), true, true, 24};
}

std::vector<RdmaPort> Find(const RdmaOptions& rdma) {
  const Device devices[] = {
      Port("roce", LinkLayer::kEthernet, 100, "eth0",
           {{0, "fe80::1", GidType::kRoceV2, "eth0"},
            {2, "::ffff:192.0.2.1", GidType::kRoceV1, "eth0"},
            {3, "::ffff:192.0.2.1", GidType::kRoceV2, "eth0"},
            {5, "2001:db8::1", GidType::kRoceV2, "eth0"}}),
      Port("bare", LinkLayer::kInfiniBand, 400, "ib0", {}),
      Port("ipoib", LinkLayer::kInfiniBand, 200, "ib1",
           {{0, "fe80::2", GidType::kInfiniBand, ""}})};
  const InterfaceAddress addresses[] = {Own("eth0", "[2001:db8::1]:0"),
                                        Own("eth0", "192.0.2.1:0"),
                                        Own("ib1", "198.51.100.1:0")};
  return FindRdmaPorts(devices, {.rdma = rdma}, addresses);
}

std::vector<std::string> Hosts(const RdmaOptions& rdma) {
  std::vector<std::string> hosts;
  for (const RdmaPort& port : Find(rdma)) {
    hosts.push_back(port.own.address.host());
  }
  return hosts;
}

TEST(RdmaPortTest, ThoseWithAnAddressAreListedFastestFirst) {
  EXPECT_THAT(Hosts({}), ElementsAre("198.51.100.1", "192.0.2.1"));
}

TEST(RdmaPortTest, OnInfiniBandTheIpSubnetDescribesIt) {
  const RdmaPort port = Find({})[0];
  EXPECT_EQ(port.description.name, "ipoib:1");
  EXPECT_EQ(port.description.kind, backend::Port::Kind::kInfiniBand);
  EXPECT_EQ(port.description.address, BytesOf(port.own.address));
  EXPECT_EQ(port.description.prefix, 120);
}

TEST(RdmaPortTest, AGidIndexChoosesTheAddressOrRulesThePortOut) {
  EXPECT_THAT(Hosts({.gid_index = 0}), ElementsAre("198.51.100.1"));
  EXPECT_THAT(Hosts({.gid_index = 2}), IsEmpty());
  EXPECT_THAT(Hosts({.gid_index = 3}), ElementsAre("192.0.2.1"));
  EXPECT_THAT(Hosts({.gid_index = 5}), ElementsAre("2001:db8::1"));
}

TEST(RdmaPortTest, RoceHasOnlyTheDefaultPartition) {
  EXPECT_THAT(Hosts({.partition_key = 0x8012}), ElementsAre("198.51.100.1"));
  EXPECT_EQ(Hosts({.partition_key = 0xffff}), Hosts({}));
}

TEST(RdmaPortTest, ADeviceThatIsMadeAgainIsAnother) {
  const std::filesystem::path root = ::testing::TempDir() + "/presence";
  const std::filesystem::path entry = root / "class/infiniband_verbs/uverbs3";
  std::filesystem::remove_all(root);
  std::filesystem::create_directories(entry);
  std::ofstream(entry / "ibdev") << "rxe1\n";
  const Presence presence("rxe1", root);
  EXPECT_FALSE(presence.Removed());
  std::filesystem::rename(entry, root / "old");
  EXPECT_TRUE(presence.Removed());
  std::filesystem::create_directories(entry);
  EXPECT_TRUE(presence.Removed());
}

}  // namespace
}  // namespace weft::internal
