#include "weft/transport/internal/rma/device_choice.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/transport/internal/host/pages.h"

namespace weft::internal {
namespace {

using backend::Devices;
using backend::kAllDevices;
using backend::Port;
using ::testing::HasSubstr;

// Four on each of two nodes. The last is the only one on InfiniBand.
std::vector<Port> EightPorts() {
  std::vector<Port> ports;
  for (uint8_t i = 0; i < 8; ++i) {
    ports.push_back({.name = "mlx5_" + std::to_string(i) + ":1",
                     .device = i,
                     .numa_node = i / 4});
  }
  ports.back().kind = Port::Kind::kInfiniBand;
  return ports;
}

absl::StatusOr<Devices> Match(const DeviceFilter& filter,
                              const std::vector<Port>& ports = EightPorts()) {
  return MatchDevices(ports, filter, [] {
    ADD_FAILURE() << "It has listed the devices";
    return std::vector<Device>();
  });
}

TEST(MatchDevices, GoesByWhatThePortsSay) {
  EXPECT_EQ(Match({}).value(), kAllDevices);
  EXPECT_EQ(Match({.names = {"mlx5_1", " MLX5_6\n"}}).value(), 0x42u);
  EXPECT_EQ(Match({.numa_node = 1}).value(), 0xf0u);
  EXPECT_EQ(Match({.link_layer = LinkLayer::kInfiniBand}).value(), 0x80u);
  EXPECT_EQ(Match({.names = {"mlx5_1", "mlx5_6"}, .numa_node = 0}).value(), 2u);
}

TEST(MatchDevices, TakesAPortByNumberOrInItsName) {
  const std::vector<Port> ports = {{.name = "a:1", .device = 0},
                                   {.name = "b:1", .device = 1},
                                   {.name = "b:2", .device = 1}};
  EXPECT_EQ(Match({.port = 2}, ports).value(), 2u);
  EXPECT_EQ(Match({.names = {" B:2"}}, ports).value(), 2u);
  EXPECT_FALSE(Match({.names = {"a:2"}}, ports).ok());
}

TEST(MatchDevices, AsksTheHostForSpeeds) {
  const auto list = [] {
    std::vector<Device> devices(2);
    devices[0].name = "mlx5_2";
    devices[0].gbps = 400;
    devices[1].name = "mlx5_3";
    devices[1].gbps = 100;
    return devices;
  };
  EXPECT_EQ(MatchDevices(EightPorts(), {.min_gbps = 200}, list).value(), 4u);
}

TEST(MatchDevices, ListsThePortsIfNoneMatches) {
  const absl::Status status = Match({.names = {"mlx5_8"}}).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  for (const Port& port : EightPorts()) {
    EXPECT_THAT(std::string(status.message()), HasSubstr(port.name));
  }
  EXPECT_EQ(Match({.names = {"mlx5_8"}}, {}).value(), kAllDevices);
}

TEST(NearestDevices, AreOnTheMemorysNodeIfAnyIs) {
  const auto nearest = [](int node, Devices among = kAllDevices) {
    std::vector<Port> ports = EightPorts();
    ports[0].numa_node = -1;
    return NearestDevices(ports, among, [&] { return node; });
  };
  EXPECT_EQ(nearest(0), 0x0eu);
  EXPECT_EQ(nearest(1), 0xf0u);
  EXPECT_EQ(nearest(1, 0x3c), 0x30u);
  EXPECT_EQ(nearest(1, 0x0f), kAllDevices);
  EXPECT_EQ(nearest(2), kAllDevices);
  EXPECT_EQ(nearest(-1), kAllDevices);
}

TEST(NearestDevices, CostNothingOnOneNode) {
  std::vector<Port> ports = EightPorts();
  ports.resize(4);
  const auto node = [] {
    ADD_FAILURE() << "It has asked for the node";
    return 0;
  };
  EXPECT_EQ(NearestDevices(ports, kAllDevices, node), kAllDevices);
}

TEST(NodeOf, KnowsOnlyResidentPages) {
  const PrivatePages pages = PrivatePages::Map(3 * PageSize()).value();
  const std::span<std::byte> memory = pages.bytes().subspan(1, 2 * PageSize());
  EXPECT_EQ(NodeOf(memory), -1);
  memory[PageSize()] = std::byte{1};
  const int node = NodeOf(memory);
  // A kernel may lack NUMA, and a container may forbid the call.
  const bool allowed =
      syscall(SYS_get_mempolicy, nullptr, nullptr, 0UL, nullptr, 0UL) == 0;
  EXPECT_EQ(node >= 0, allowed);
}

}  // namespace
}  // namespace weft::internal
