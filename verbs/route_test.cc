#include "weft/verbs/route.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/ports.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

using backend::SocketAddress;

SocketAddress Ipv4(const char* text) {
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  inet_pton(AF_INET, text, &address.sin_addr);
  return SocketAddress(reinterpret_cast<sockaddr*>(&address));
}

Device PortWith(const std::string& name, double gbps,
                const std::vector<Gid>& gids) {
  Device port;
  port.name = name;
  port.gbps = gbps;
  port.gids = gids;
  return port;
}

PortAddress AddressOf(GidType type, const std::string& gid, uint16_t lid = 0) {
  return {type, internal::BytesOf(Gid{0, gid, type, ""}), lid, false};
}

class GidTest : public ::testing::Test {
 protected:
  // "device/index", or the error's message.
  std::string Choose(const std::vector<std::string>& interfaces = {},
                     const SocketAddress& local = {},
                     const std::string& local_interface = "") {
    options_.interfaces = interfaces;
    const auto choice = ChooseGid(ports_, options_, local, local_interface);
    if (!choice.ok()) return std::string(choice.status().message());
    return choice->port->name + "/" + std::to_string(choice->gid->index);
  }

  TransportOptions options_;
  std::vector<Device> ports_ = {
      PortWith("roce", 25,
               {{0, "::ffff:10.0.0.1", GidType::kRoceV1, "eth0"},
                {1, "fe80::1", GidType::kRoceV2, "eth0"},
                {4, "fd00::1", GidType::kRoceV2, "eth0.7"},
                {9, "::ffff:10.0.0.1", GidType::kRoceV2, "eth0"}})};
};

TEST_F(GidTest, RanksIpv4ThenIpv6ThenLinkLocalThenV1) {
  for (const char* expected : {"roce/9", "roce/4", "roce/1", "roce/0"}) {
    EXPECT_EQ(Choose(), expected);
    ports_[0].gids.pop_back();
  }
  EXPECT_EQ(Choose(), "no allowed RDMA port has an address");
}

TEST_F(GidTest, KeepsToTheAllowedInterfaces) {
  EXPECT_EQ(Choose({"eth0.7"}), "roce/4");
}

TEST_F(GidTest, KeepsToTheGivenIndex) {
  options_.rdma.gid_index = 0;
  EXPECT_EQ(Choose(), "roce/0");
  options_.rdma.gid_index = 4;
  EXPECT_EQ(
      Choose({}, Ipv4("10.0.0.1"), "eth0"),
      "no allowed RDMA port has the address 10.0.0.1 at rdma.gid_index 4");
}

TEST_F(GidTest, PrefersAFasterPortUnlessAnAddressIsGiven) {
  ports_.push_back(PortWith(
      "fast", 400, {{3, "::ffff:10.1.0.1", GidType::kRoceV2, "eth1"}}));
  EXPECT_EQ(Choose(), "fast/3");
  EXPECT_EQ(Choose({}, Ipv4("0.0.0.0")), "fast/3");
  EXPECT_EQ(Choose({}, Ipv4("10.0.0.1"), "eth0"), "roce/9");
  EXPECT_EQ(Choose({}, Ipv4("10.9.9.9")),
            "no allowed RDMA port has the address 10.9.9.9");
}

TEST_F(GidTest, InfiniBandNeedsNoIpButAnswersToIt) {
  ports_.push_back(
      PortWith("ib", 10, {{0, "fe80::2", GidType::kInfiniBand, ""}}));
  EXPECT_EQ(Choose(), "ib/0");
  ports_.back().interfaces = {"ib0"};
  EXPECT_EQ(Choose({}, Ipv4("10.2.0.1"), "ib0"), "ib/0");
  EXPECT_EQ(Choose({}, Ipv4("10.0.0.1"), "eth0"), "roce/9");
}

TEST(PathTest, InfiniBandGoesByLid) {
  const PortAddress local = AddressOf(GidType::kInfiniBand, "fe80::1", 3);
  PortAddress remote = AddressOf(GidType::kInfiniBand, "fe80::2", 7);
  ibv_ah_attr path = PathBetween(local, 2, 0, remote).value();
  EXPECT_EQ(path.dlid, 7);
  EXPECT_EQ(path.port_num, 2);
  EXPECT_FALSE(path.is_global);
  SetTrafficClass(path, 160);
  EXPECT_EQ(path.sl, 5);
  EXPECT_EQ(AddressName(remote), "LID 7");

  remote.needs_grh = true;
  path = PathBetween(local, 2, 0, remote).value();
  EXPECT_EQ(path.dlid, 7);
  EXPECT_TRUE(path.is_global);
}

TEST(PathTest, RoceGoesByGid) {
  const PortAddress remote = AddressOf(GidType::kRoceV2, "::ffff:10.0.0.2");
  ibv_ah_attr path =
      PathBetween(AddressOf(GidType::kRoceV2, "::ffff:10.0.0.1"), 1, 9, remote)
          .value();
  EXPECT_TRUE(path.is_global);
  EXPECT_EQ(path.grh.sgid_index, 9);
  EXPECT_EQ(path.grh.dgid.raw[15], 2);
  EXPECT_GT(path.grh.hop_limit, 1);
  SetTrafficClass(path, 160);
  EXPECT_EQ(path.grh.traffic_class, 160);
  EXPECT_EQ(AddressName(remote), "10.0.0.2");
}

TEST(PathTest, RefusesPortsOnDifferentNetworks) {
  const std::vector<PortAddress> addresses = {
      AddressOf(GidType::kInfiniBand, "fe80::1", 1),
      AddressOf(GidType::kInfiniBand, "fec0::1", 1),
      AddressOf(GidType::kRoceV1, "fe80::1"),
      AddressOf(GidType::kRoceV2, "fd00::1"),
      AddressOf(GidType::kRoceV2, "::ffff:10.0.0.1")};
  for (const PortAddress& local : addresses) {
    for (const PortAddress& remote : addresses) {
      EXPECT_EQ(PathBetween(local, 1, 0, remote).status().code(),
                local == remote ? absl::StatusCode::kOk
                                : absl::StatusCode::kFailedPrecondition);
    }
  }
}

}  // namespace
}  // namespace weft::verbs
