#include "weft/transport/device.h"

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/transport/internal/host/device_filter.h"
#include "weft/transport/internal/host/fake_host.h"
#include "weft/transport/internal/host/sysfs.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

// A host with a two-port InfiniBand card, a RoCE card and a dead one.
class DeviceTest : public ::testing::Test {
 protected:
  DeviceTest() {
    AddPort("mlx4_0/ports/1/", "4: ACTIVE", "InfiniBand", "56 Gb/sec (4X FDR)");
    AddPort("mlx4_0/ports/2/", "2: INIT", "InfiniBand", "2.5 Gb/sec (1X SDR)");
    Write("mlx4_0/ports/1/gids/0", "fe80:0000:0000:0000:0002:c903:00a1:0001");
    Write("mlx4_0/ports/1/gids/1", "fe80:0000:0000:0000:0000:0000:0000:0000");
    Write("mlx4_0/device/numa_node", "0");
    Write("mlx4_0/device/net/ib0/dev_port", "0");
    Write("mlx4_0/device/net/ib1/dev_port", "1");

    AddPort("mlx5_0/ports/1/", "4: ACTIVE", "Ethernet", "100 Gb/sec (4X EDR)");
    Write("mlx5_0/device/numa_node", "1");
    AddRoceGid("0", "fe80:0000:0000:0000:0000:0000:0000:0001", "IB/RoCE v1",
               "eth0");
    Write("mlx5_0/ports/1/gids/1", "0000:0000:0000:0000:0000:0000:0000:0000");
    AddRoceGid("2", "0000:0000:0000:0000:0000:ffff:0a00:0001", "RoCE v2",
               "eth0");
    AddRoceGid("10", "fd00:0000:0000:0000:0000:0000:0000:0001", "RoCE v2",
               "eth0.7");
    Write("../net/eth0/mtu", "1500");

    AddPort("mlx5_1/ports/1/", "1: DOWN", "Ethernet", "");
  }

  void Write(const std::string& name, const std::string& line) {
    host_.Write("class/infiniband/" + name, line);
  }
  void AddPort(const std::string& port, const std::string& state,
               const std::string& layer, const std::string& rate) {
    Write(port + "state", state);
    Write(port + "link_layer", layer);
    Write(port + "rate", rate);
  }
  void AddRoceGid(const std::string& index, const std::string& gid,
                  const std::string& type, const std::string& interface) {
    Write("mlx5_0/ports/1/gids/" + index, gid);
    Write("mlx5_0/ports/1/gid_attrs/types/" + index, type);
    Write("mlx5_0/ports/1/gid_attrs/ndevs/" + index, interface);
  }

  std::vector<Device> List(int queried_mtu = 0) {
    return internal::ReadDevices(host_.root(),
                                 [&](const Device&) { return queried_mtu; });
  }
  // The matching ports, or the error's message.
  std::string Find(const DeviceFilter& filter,
                   const std::vector<std::string>& interfaces = {}) {
    const auto found =
        internal::FilterDevices(List(), filter, interfaces, host_.root());
    if (!found.ok()) {
      EXPECT_EQ(found.status().code(), absl::StatusCode::kUnavailable);
      return std::string(found.status().message());
    }
    std::string ports;
    for (const Device& device : *found) {
      ports += "[" + device.name + ":" + std::to_string(device.port) + "]";
    }
    return ports;
  }

  internal::FakeHost host_;
};

TEST_F(DeviceTest, ReadsInfiniBandPorts) {
  const std::vector<Device> devices = List();
  ASSERT_EQ(devices.size(), 4);
  EXPECT_THAT(devices[0],
              FieldsAre("mlx4_0", 1, PortState::kActive, LinkLayer::kInfiniBand,
                        56, 0, 0,
                        ElementsAre(FieldsAre(0, "fe80::2:c903:a1:1",
                                              GidType::kInfiniBand, "")),
                        ElementsAre("ib0"), ""));
  EXPECT_THAT(devices[1],
              FieldsAre("mlx4_0", 2, PortState::kInit, LinkLayer::kInfiniBand,
                        2.5, 0, 0, ElementsAre(), ElementsAre("ib1"), ""));
}

TEST_F(DeviceTest, ReadsRoceGidsPastHoles) {
  const Device device = List().at(2);
  EXPECT_THAT(
      device.gids,
      ElementsAre(FieldsAre(0, "fe80::1", GidType::kRoceV1, "eth0"),
                  FieldsAre(2, "::ffff:10.0.0.1", GidType::kRoceV2, "eth0"),
                  FieldsAre(10, "fd00::1", GidType::kRoceV2, "eth0.7")));
  EXPECT_THAT(device.interfaces, ElementsAre("eth0", "eth0.7"));
}

TEST_F(DeviceTest, ListsADownPortWithItsUnknowns) {
  EXPECT_THAT(List().at(3),
              FieldsAre("mlx5_1", 1, PortState::kDown, LinkLayer::kEthernet, 0,
                        0, -1, ElementsAre(), ElementsAre(), ""));
}

TEST_F(DeviceTest, TakesTheMtuFromABackendElseFromTheInterface) {
  EXPECT_EQ(List(2048).at(2).mtu, 2048);
  EXPECT_EQ(List().at(2).mtu, 1024);
  Write("../net/eth0/mtu", "4096");
  EXPECT_EQ(List().at(2).mtu, 2048);
  Write("../net/eth0/mtu", "9000");
  EXPECT_EQ(List().at(2).mtu, 4096);
}

TEST_F(DeviceTest, FiltersByEachCondition) {
  EXPECT_EQ(Find({}), "[mlx4_0:1][mlx5_0:1]");
  EXPECT_EQ(Find({.names = {"other", " MLX5_0 "}}), "[mlx5_0:1]");
  EXPECT_EQ(Find({.link_layer = LinkLayer::kInfiniBand}), "[mlx4_0:1]");
  EXPECT_EQ(Find({.min_gbps = 100}), "[mlx5_0:1]");
  EXPECT_EQ(Find({.numa_node = 0}), "[mlx4_0:1]");
  EXPECT_EQ(Find({}, {"lo", "eth0.7"}), "[mlx5_0:1]");
}

TEST_F(DeviceTest, SaysWhyEachPortWasPassedOver) {
  EXPECT_EQ(Find({.link_layer = LinkLayer::kInfiniBand, .min_gbps = 200}),
            "no RDMA device matches: mlx4_0:1 runs at 56 Gb/s, below 200; "
            "mlx4_0:2 is not active yet (is a subnet manager running?); "
            "mlx5_0:1 is Ethernet, not InfiniBand; mlx5_1:1 is down");
  EXPECT_THAT(Find({.port = 2}), HasSubstr("mlx5_0:1 is not port 2"));
  EXPECT_THAT(Find({.numa_node = 3}), HasSubstr("is not on NUMA node 3"));
  EXPECT_THAT(Find({.names = {"a\nb"}}), HasSubstr("the names a\\nb"));
  EXPECT_THAT(Find({}, {"lo"}), HasSubstr("carries none of the interfaces lo"));
}

TEST_F(DeviceTest, PassesOverAnActivePortWithoutAGid) {
  Write("mlx5_1/ports/1/state", "4: ACTIVE");
  EXPECT_EQ(Find({}), "[mlx4_0:1][mlx5_0:1]");
  EXPECT_THAT(Find({.names = {"mlx5_1"}}), HasSubstr("mlx5_1:1 has no GID"));
}

TEST_F(DeviceTest, TakesAnNvSwitchManagerOnlyByName) {
  for (const char* board : {"MT_0000001121", "NVD0000000079"}) {
    Write("mlx4_0/board_id", board);
    EXPECT_EQ(Find({}), "[mlx5_0:1]");
    EXPECT_THAT(Find({.link_layer = LinkLayer::kInfiniBand}),
                HasSubstr("mlx4_0:1 only manages this host's NVSwitches"));
    EXPECT_EQ(Find({.names = {"mlx4_0"}}), "[mlx4_0:1]");
  }
}

TEST(Efa, IsNoDeviceForQueuePairs) {
  internal::FakeHost host;
  host.AddNic({.name = "rdmap16s27",
               .parent = "pci0000:10/0000:10:1b.0",
               .link_layer = LinkLayer::kInfiniBand});
  host.Write("class/infiniband/rdmap16s27/ports/1/gids/0",
             "fe80:0000:0000:0000:04a1:11ff:fe22:3344");
  const auto find = [&](internal::PortUse use) {
    return internal::FilterDevices(host.Devices(), {}, {}, host.root(), use)
        .status();
  };
  EXPECT_TRUE(find(internal::PortUse::kQueuePairs).ok());
  host.Write("class/infiniband/rdmap16s27/device/vendor", "0x1d0f");
  EXPECT_TRUE(find(internal::PortUse::kAny).ok());
  EXPECT_THAT(find(internal::PortUse::kQueuePairs).ToString(),
              HasSubstr("rdmap16s27:1 is an EFA device"));
}

TEST(PciPath, RunsFromTheRootComplexToTheFunction) {
  const auto path_of = [](const std::string& parent) {
    internal::FakeHost host;
    host.AddNic({.name = "mlx5_0", .parent = parent});
    return host.Devices().at(0).pci_path;
  };
  const std::string path = "pci0000:00/0000:00:01.0/0000:01:00.0";
  EXPECT_EQ(path_of(path), path);
  EXPECT_EQ(path_of("platform/pcie-controller/" + path), path);
  EXPECT_EQ(path_of("LNXSYSTM:00/VMBUS:01/" + path), path);
  EXPECT_EQ(path_of(path + "/mlx5_core.sf.2"), path);
  EXPECT_EQ(path_of("virtual/net/eth0"), "");
  EXPECT_EQ(path_of(""), "");
}

TEST_F(DeviceTest, AHostWithoutRdmaHasNoDevices) {
  std::filesystem::remove_all(host_.root());
  EXPECT_THAT(List(), ElementsAre());
  EXPECT_EQ(Find({}), "this host has no RDMA device");
}

}  // namespace
}  // namespace weft
