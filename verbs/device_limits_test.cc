#include "weft/verbs/device_limits.h"

#include <infiniband/verbs.h>

#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

class DeviceLimitsTest : public ::testing::Test {
 protected:
  DeviceLimitsTest() {
    device_.max_qp_wr = 8192;
    device_.max_cqe = 65535;
    device_.max_sge = 30;
    device_.max_qp_rd_atom = device_.max_qp_init_rd_atom = 128;
    device_.max_mw = 1 << 20;
    device_.device_cap_flags = IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  }

  DeviceLimits Make(uint64_t lockable = 8 << 20) {
    return ChooseLimits(device_, iwarp_, options_, lockable).value();
  }
  absl::Status Error() {
    return ChooseLimits(device_, iwarp_, options_, 8 << 20).status();
  }

  ibv_device_attr device_ = {};
  bool iwarp_ = false;
  TransportOptions options_;
};

TEST_F(DeviceLimitsTest, DeepensTheSendQueueWhereLockedMemoryIsPlentiful) {
  EXPECT_EQ(Make().transfers, 64);
  EXPECT_EQ(Make(UINT64_MAX).transfers, 256);
}

TEST_F(DeviceLimitsTest, QueuesAreTheSumOfTheirBudgets) {
  options_.rdma.send_depth = 8;
  options_.rdma.receive_depth = 4;
  EXPECT_EQ(Make().send_queue(),
            8 + kSendBudget + kGoodbyeBudget + kConfirmationBudget);
  EXPECT_EQ(Make().completions(), Make().send_queue() + 4);
}

TEST_F(DeviceLimitsTest, DefaultsShrinkToASmallDevice) {
  device_.max_qp_wr = 64;
  device_.max_qp_init_rd_atom = 4;
  EXPECT_EQ(Make().send_queue(), 64);
  EXPECT_EQ(Make().read_depth, 4);
}

TEST_F(DeviceLimitsTest, GathersNoMorePiecesThanAReadTakes) {
  for (const auto& [for_reads, pieces] : {std::pair(30, 8), {3, 3}, {0, 1}}) {
    device_.max_sge_rd = for_reads;
    EXPECT_EQ(Make().pieces, pieces);
  }
  device_.max_sge_rd = 30;
  iwarp_ = true;
  EXPECT_EQ(Make().pieces, 1);
}

TEST_F(DeviceLimitsTest, RefusesByNameWhatTheDeviceCannotDo) {
  options_.rdma = {.send_depth = 8192};
  EXPECT_EQ(Error(),
            absl::InvalidArgumentError(
                "rdma.send_depth is 8192, but the device allows 8151"));
  options_.rdma = {.receive_depth = 9000};
  EXPECT_EQ(Error(),
            absl::InvalidArgumentError(
                "rdma.receive_depth is 9000, but the device allows 8192"));
  iwarp_ = true;
  options_.rdma = {.retry_count = 3};
  EXPECT_EQ(Error(), absl::InvalidArgumentError(
                         "rdma.retry_count cannot be set on an iWARP device"));
  options_.rdma = {.ack_timeout = absl::Seconds(1)};
  EXPECT_EQ(Error(), absl::InvalidArgumentError(
                         "rdma.ack_timeout cannot be set on an iWARP device"));
  options_.rdma = {.gid_index = 0};
  EXPECT_EQ(Error(), absl::InvalidArgumentError(
                         "rdma.gid_index cannot be set on an iWARP device"));
}

TEST_F(DeviceLimitsTest, ADeviceWithoutReadsIsUnusable) {
  device_.max_qp_rd_atom = 0;
  EXPECT_TRUE(absl::IsUnavailable(Error()));
}

TEST_F(DeviceLimitsTest, ADeviceWithoutGatheredSendsIsUnusable) {
  device_.max_sge = 1;
  EXPECT_TRUE(absl::IsUnavailable(Error()));
}

TEST_F(DeviceLimitsTest, IwarpHasRoomForAReadBehindEachWrite) {
  iwarp_ = true;
  EXPECT_EQ(Make().send_queue(), 2 * 64 + kFixedBudgets);
  device_.max_qp_wr = 64;
  EXPECT_EQ(Make().transfers, 11);
  EXPECT_LE(Make().send_queue(), 64);
}

TEST_F(DeviceLimitsTest, OnlyProvidersThatAreKnownToBatchGetTheWrCalls) {
  device_.vendor_id = 0x02c9;  // Mellanox.
  EXPECT_TRUE(Make().wr_calls);
  device_.vendor_id = 0x14e4;  // Broadcom.
  EXPECT_FALSE(Make().wr_calls);
}

TEST_F(DeviceLimitsTest, ANicRetriesForAsLongAsThePeerTimeoutAllows) {
  const auto retries = [&](uint32_t vendor, int seconds) {
    device_.vendor_id = vendor;
    options_.peer_timeout = absl::Seconds(seconds);
    return std::pair<int, int>(Make().retry_count, Make().ack_timeout);
  };
  // Broadcom's may take 4.3 s for these eight tries, and Mellanox's does.
  EXPECT_EQ(retries(0x14e4, 10), std::pair(7, 16));
  EXPECT_EQ(retries(0x02c9, 10), std::pair(7, 16));
  EXPECT_EQ(retries(0x02c9, 3600), std::pair(7, 18));
  // That one has a floor, so it makes fewer tries instead.
  EXPECT_EQ(retries(0x14e4, 5), std::pair(7, 15));
  EXPECT_EQ(retries(0x02c9, 5), std::pair(3, 16));
  EXPECT_EQ(retries(0x02c9, 1), std::pair(1, 16));
  options_.rdma.retry_count = 5;
  EXPECT_EQ(retries(0x02c9, 1), std::pair(5, 16));
}

TEST_F(DeviceLimitsTest, RelaxesByDefaultOnlyWhereNoRegistrationCanSuffer) {
  EXPECT_EQ(Make(UINT64_MAX).min_relaxed_region, SIZE_MAX);
  device_.vendor_id = 0x02c9;
  EXPECT_EQ(Make(UINT64_MAX).min_relaxed_region, 1 << 20);
  EXPECT_EQ(Make(uint64_t{1} << 40).min_relaxed_region, SIZE_MAX);
  options_.rdma.relaxed_ordering = false;
  EXPECT_EQ(Make(UINT64_MAX).min_relaxed_region, SIZE_MAX);
  options_.rdma.relaxed_ordering = true;
  EXPECT_EQ(Make().min_relaxed_region, kMinBulk);
}

TEST_F(DeviceLimitsTest, SoftRocesRetriesEndWithinHalfThePeerTimeout) {
  device_.vendor_id = 0xffffff;
  for (const int seconds : {1, 2, 10, 3600}) {
    options_.peer_timeout = absl::Seconds(seconds);
    const DeviceLimits limits = Make();
    EXPECT_LT(limits.retry_count, 7);
    EXPECT_GE(limits.ack_timeout, 14);
    EXPECT_LE((limits.retry_count + 1) *
                  absl::Nanoseconds(int64_t{4096} << limits.ack_timeout),
              options_.peer_timeout / 2);
  }
  options_.peer_timeout = absl::InfiniteDuration();
  EXPECT_EQ(Make().ack_timeout, 16);
}

TEST_F(DeviceLimitsTest, RoundsTheAckTimeoutUp) {
  options_.rdma.ack_timeout = absl::Nanoseconds(4096 << 10);
  EXPECT_EQ(Make().ack_timeout, 10);
  *options_.rdma.ack_timeout += absl::Nanoseconds(1);
  EXPECT_EQ(Make().ack_timeout, 11);
  options_.rdma.ack_timeout = absl::Nanoseconds(1);
  EXPECT_EQ(Make().ack_timeout, 1);
}

TEST_F(DeviceLimitsTest, WindowsHaveToBeOfType2) {
  EXPECT_EQ(Make().windows, 16384);
  EXPECT_EQ(RegionFlags(Make(), true, Access::kLocal, true),
            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  device_.device_cap_flags = IBV_DEVICE_MEM_WINDOW;
  EXPECT_EQ(Make().windows, 0);
  EXPECT_EQ(RegionFlags(Make(), true, Access::kLocal, true),
            IBV_ACCESS_LOCAL_WRITE);
}

TEST_F(DeviceLimitsTest, IwarpGetsNoWindows) {
  iwarp_ = true;
  EXPECT_EQ(Make().windows, 0);
}

TEST_F(DeviceLimitsTest, ReadOnlyMemoryIsNeverPinnedForWriting) {
  iwarp_ = true;
  EXPECT_EQ(RegionFlags(Make(), false, Access::kRead, true),
            IBV_ACCESS_REMOTE_READ);
}

TEST_F(DeviceLimitsTest, OnlyIwarpNeedsRemoteWriteOnAReadsDestination) {
  EXPECT_FALSE(RegionFlags(Make(), true, Access::kRead, false) &
               IBV_ACCESS_REMOTE_WRITE);
  iwarp_ = true;
  EXPECT_TRUE(RegionFlags(Make(), true, Access::kRead, false) &
              IBV_ACCESS_REMOTE_WRITE);
}

TEST(AtomicsTest, NeedBothRights) {
  EXPECT_TRUE(RemoteFlags(Access::kReadWrite, true) & IBV_ACCESS_REMOTE_ATOMIC);
  EXPECT_EQ(RemoteFlags(Access::kReadWrite, false),
            IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
  EXPECT_EQ(RemoteFlags(Access::kWrite, true), IBV_ACCESS_REMOTE_WRITE);
}

TEST(AddressTest, DisguiseKeepsTheOffsetInAHugePage) {
  EXPECT_EQ(DisguisedAddress(0x7fff'1234'5678, UINT64_MAX),
            0x3fff'ffff'd234'5678);
  EXPECT_EQ(DisguisedAddress(0x7fff'1234'5678, 0), 0x1234'5678);
}

TEST(PoolTest, TakesAnEighthOfTheLockedMemoryUpToACap) {
  EXPECT_EQ(PoolCapacity(64 << 10, 1), 0);
  EXPECT_EQ(PoolCapacity(8 << 20, 1) * kLargeBuffer, 1 << 20);
  EXPECT_EQ(PoolCapacity(8 << 20, 4) * kLargeBuffer, 1 << 20);
  EXPECT_EQ(PoolCapacity(UINT64_MAX, 1) * kLargeBuffer, 32 << 20);
  EXPECT_EQ(PoolCapacity(UINT64_MAX, 4) * kLargeBuffer, 128 << 20);
}

}  // namespace
}  // namespace weft::verbs
