// What the backend decides for devices that are not Soft-RoCE.

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "weft/testing/pattern.h"
#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/link.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"
#include "weft/verbs/fabric_fixture.h"
#include "weft/verbs/posing_fixture.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

class OtherDeviceTest : public PosingTest {
 protected:
  // Writes a lone transfer and a chain, and reads a chain back.
  void ExpectChainsLand(backend::Link& link) {
    constexpr size_t kThird = 4096;
    std::vector<std::byte> memory(3 * kThird);
    const std::span<std::byte> all(memory);
    testing::FillPattern(all.first(kThird), 1);
    const auto region =
        fabric_->Register(memory, true, Access::kReadWrite).value();
    const auto remote = link.Import(region->PackKey(), kThird).value();
    std::vector<backend::Transfer> chain = {
        {&all[0], nullptr, remote.get(), 0, 8},
        {&all[8], region.get(), remote.get(), 8, kThird - 24},
        {&all[kThird - 16], region.get(), remote.get(), kThird - 16, 16}};
    link.Write(std::span(chain).first(1), /*signal=*/false);
    link.Write(std::span(chain).subspan(1), /*signal=*/true);
    ASSERT_TRUE(Run([&] { return link.transfers_done() == 3; }));
    EXPECT_TRUE(testing::HasPattern(all.subspan(kThird, kThird), 1));
    for (backend::Transfer& transfer : chain) {
      transfer.local += 2 * kThird;
      transfer.region = region.get();
    }
    link.Read(chain);
    ASSERT_TRUE(Run([&] { return link.transfers_done() == 6; }));
    EXPECT_TRUE(testing::HasPattern(all.last(kThird), 1));
  }

  bool DisguisesAddresses() {
    std::vector<std::byte> memory(8);
    const auto region = fabric_->Register(memory, true, Access::kRead).value();
    return DecodeKey(region->PackKey()).value().address !=
           reinterpret_cast<uintptr_t>(memory.data());
  }
};

using Opcodes = std::vector<ibv_wr_opcode>;

TEST_F(OtherDeviceTest, AsItselfItUsesTheWrCalls) {
  Start();
  ExpectChainsLand(*Connect().dialler.link);
  EXPECT_GT(seen.wr_lookups, 0);
  EXPECT_TRUE(DisguisesAddresses());
}

TEST_F(OtherDeviceTest, AnotherVendorGetsOnlyPostSend) {
  pose.vendor = kBroadcom;
  Start();
  ExpectChainsLand(*Connect().dialler.link);
  EXPECT_EQ(seen.wr_lookups, 0);
  EXPECT_EQ(seen.Signalled(), (Opcodes{IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}));
}

TEST_F(OtherDeviceTest, WithoutAtomicsAndWindowsTheCoreIsToldToDoThem) {
  pose.vendor = kBroadcom;
  pose.bare = true;
  Start();
  backend::Link& link = *Connect().dialler.link;
  ExpectChainsLand(link);
  EXPECT_EQ(link.free_windows(), 0);
  std::vector<std::byte> memory(8);
  EXPECT_FALSE(fabric_->Register(memory, true, Access::kReadWrite)
                   .value()
                   ->nic_atomics());
}

TEST_F(OtherDeviceTest, OnIwarpOnlyAReadSaysThatWritesHaveLanded) {
  pose.vendor = kSoftIwarp;
  pose.iwarp = true;
  Start();
  backend::Link& link = *Connect().dialler.link;
  ExpectChainsLand(link);
  link.Signal();
  ASSERT_TRUE(Run([&] { return link.transfers_done() == 7; }));
  Tick();  // Each end probes.
  EXPECT_EQ(seen.Signalled(), Opcodes(5, IBV_WR_RDMA_READ));
  EXPECT_TRUE(Exchange(pairs_.back(), 10, 10));
}

TEST_F(OtherDeviceTest, OnIwarpOnlyAReadSaysThatSendsAreDelivered) {
  pose.vendor = kSoftIwarp;
  pose.iwarp = true;
  Start();
  Pair& pair = Connect();
  // Some of these counts end in a send that is signalled.
  for (int sends = 1; sends <= 8; ++sends) {
    for (int i = 0; i < sends; ++i) ASSERT_TRUE(Exchange(pair, 10, 0));
    seen.requests.clear();
    ASSERT_TRUE(Run([&] { return pair.dialler.link->Delivered(0); }));
    EXPECT_EQ(seen.Signalled(), Opcodes{IBV_WR_RDMA_READ}) << sends;
  }
}

TEST_F(OtherDeviceTest, SoftIwarpGetsRealAddressesAndNoInvitationOfItsOwn) {
  pose.vendor = kSoftIwarp;
  pose.iwarp = true;
  Start();
  EXPECT_FALSE(DisguisesAddresses());
  EXPECT_EQ(near_->Invite({}).value(), nullptr);
}

TEST_F(OtherDeviceTest, AChainThatIsOnlyPartlyTakenFailsTheLink) {
  pose.vendor = kBroadcom;
  Start();
  End& end = Connect().dialler;
  std::vector<std::byte> memory(16);
  const auto region = fabric_->Register(memory, true, Access::kWrite).value();
  const auto remote = end.link->Import(region->PackKey(), 0).value();
  const std::vector<backend::Transfer> chain(
      2, {&memory[8], region.get(), remote.get(), 0, 8});
  pose.takes_only_first_request = true;
  end.link->Write(chain, /*signal=*/true);
  ASSERT_TRUE(Run([&] { return !end.failure.ok(); }));
  EXPECT_NE(end.failure.message().find("post work"), std::string::npos)
      << end.failure;
  EXPECT_EQ(end.link->transfers_done(), 0);
}

TEST_F(OtherDeviceTest, ANicGetsAllItsRetriesAndRoceItsTrafficClass) {
  pose.vendor = kMellanox;
  Start();
  ConnectOn(0);
  EXPECT_EQ(seen.transitions[IBV_QPS_RTS].retry_cnt, 7);
  EXPECT_EQ(seen.transitions[IBV_QPS_RTS].timeout, 16);
  EXPECT_EQ(seen.transitions[IBV_QPS_RTR].ah_attr.grh.traffic_class, 106);
}

TEST_F(OtherDeviceTest, TheOptionsChooseTheClassTheGidAndThePartition) {
  options_.interfaces = {std::getenv("WEFT_RDMA_INTERFACE")};
  const int index = FindDevices({}, options_.interfaces)->at(0).gids[0].index;
  options_.rdma = {
      .traffic_class = 0, .gid_index = index, .partition_key = 0x7fff};
  fabric_ = CreateFabric(options_).value();
  near_ = fabric_->CreateEngine().value();
  End end;
  const auto ours = near_->Invite({}).value();
  const auto theirs = near_->InviteOn(0).value();
  seen.transitions[IBV_QPS_RTR].ah_attr.grh.sgid_index = 255;
  // Whether that GID has a route does not matter here.
  ours->Join(theirs->ticket(), /*dialler=*/false, end).IgnoreError();
  EXPECT_EQ(seen.transitions[IBV_QPS_RTR].ah_attr.grh.sgid_index, index);
  EXPECT_EQ(seen.transitions[IBV_QPS_RTR].ah_attr.grh.traffic_class, 0);

  const std::string port = fabric_->ports()[0].name;
  TransportOptions absent = options_;
  absent.rdma = {.gid_index = 200};
  EXPECT_EQ(CreateFabric(absent).status(),
            absl::InvalidArgumentError(
                port + " has no allowed GID at rdma.gid_index 200"));
  absent.rdma = {.partition_key = 0x8123};
  EXPECT_EQ(
      CreateFabric(absent).status(),
      absl::InvalidArgumentError(
          port + " is not in the partition of rdma.partition_key 0x8123"));
}

TEST_F(OtherDeviceTest, AnInlineSizeThatTheDeviceRefusesIsNamed) {
  options_.rdma.inline_size = 1024;
  const absl::Status status = CreateFabric(options_).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
  EXPECT_NE(status.message().find("inline_size is 1024, but the device allows"),
            std::string::npos)
      << status;
}

}  // namespace

}  // namespace weft::verbs
