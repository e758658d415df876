#include "weft/verbs/device_limits.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "weft/transport/internal/host/retries.h"
#include "weft/transport/link.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

// Queues are locked memory. With these, a ConnectX send queue fits in 32 KiB,
// and a 64-byte message with its headers goes inline.
constexpr int kDefaultTransfers = 64;
constexpr int kDefaultInline = 96;
constexpr int kDefaultReceiveDepth = 16;
// Where locked memory is plentiful: enough 4 KiB pages in flight to fill
// 400 Gb/s over a round trip of 20 us.
constexpr int kDeepTransfers = 256;
constexpr uint64_t kPlentyOfLockedMemory = uint64_t{1} << 30;
constexpr size_t kDefaultMinRelaxedRegion = size_t{1} << 20;
constexpr int kMaxReadDepth = 16;

constexpr uint32_t kMellanox = 0x0002c9;
constexpr uint32_t kSoftIwarp = 0x626d74;
constexpr uint32_t kSoftRoce = 0xffffff;

bool IsSoftware(const ibv_device_attr& device) {
  return device.vendor_id == kSoftRoce || device.vendor_id == kSoftIwarp;
}

internal::NicKind KindOf(const ibv_device_attr& device) {
  if (IsSoftware(device)) return internal::NicKind::kSoftware;
  return device.vendor_id == kMellanox ? internal::NicKind::kConnectX
                                       : internal::NicKind::kOther;
}

// The second registration is pinned and charged again, so by default it needs
// memory that has no limit, and a device that is known to gain from it.
size_t MinRelaxedRegion(const ibv_device_attr& device, const RdmaOptions& rdma,
                        uint64_t locked_memory_limit) {
  if (rdma.relaxed_ordering)
    return *rdma.relaxed_ordering ? kMinBulk : SIZE_MAX;
  return device.vendor_id == kMellanox && locked_memory_limit == UINT64_MAX
             ? kDefaultMinRelaxedRegion
             : SIZE_MAX;
}

absl::Status TooLarge(const char* option, int value, int limit) {
  return absl::InvalidArgumentError(absl::StrCat(
      "rdma.", option, " is ", value, ", but the device allows ", limit));
}

// iWARP runs on TCP, which retransmits as it sees fit, and follows IP's routes.
absl::Status CheckIwarp(const RdmaOptions& rdma) {
  const char* const option = rdma.retry_count     ? "retry_count"
                             : rdma.ack_timeout   ? "ack_timeout"
                             : rdma.gid_index     ? "gid_index"
                             : rdma.partition_key ? "partition_key"
                                                  : nullptr;
  if (option == nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("rdma.", option, " cannot be set on an iWARP device"));
}

}  // namespace

absl::StatusOr<DeviceLimits> ChooseLimits(const ibv_device_attr& device,
                                          bool iwarp,
                                          const TransportOptions& options,
                                          uint64_t locked_memory_limit) {
  const RdmaOptions& rdma = options.rdma;
  constexpr int kFixed = kFixedBudgets;
  const int read_depth = std::min(
      {device.max_qp_rd_atom, device.max_qp_init_rd_atom, kMaxReadDepth});
  const int requests_each = iwarp ? 2 : 1;
  const int max_transfers =
      (std::min(device.max_qp_wr, device.max_cqe / 2) - kFixed) / requests_each;
  if (read_depth < 1 || device.max_sge < kSendPieces || max_transfers < 8) {
    return absl::UnavailableError(
        "it lacks RDMA reads, gathered sends or deep enough queues");
  }
  const int wish = locked_memory_limit >= kPlentyOfLockedMemory
                       ? kDeepTransfers
                       : kDefaultTransfers;
  const int transfers = rdma.send_depth.value_or(std::min(wish, max_transfers));
  if (transfers > max_transfers) {
    return TooLarge("send_depth", transfers, max_transfers);
  }
  const int receives = rdma.receive_depth.value_or(kDefaultReceiveDepth);
  const int max_receives = std::min(
      device.max_qp_wr, device.max_cqe - requests_each * transfers - kFixed);
  if (receives > max_receives) {
    return TooLarge("receive_depth", receives, max_receives);
  }
  if (iwarp) {
    if (absl::Status status = CheckIwarp(rdma); !status.ok()) return status;
  }

  const internal::Retries retries =
      internal::ChooseRetries(KindOf(device), rdma, options.peer_timeout);
  // On iWARP, a bind's completion would count earlier writes as landed.
  const bool has_windows =
      !iwarp &&
      (device.device_cap_flags &
       (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) != 0;
  return DeviceLimits{
      .transfers = static_cast<uint32_t>(transfers),
      .receive_depth = static_cast<uint16_t>(receives),
      .inline_size =
          static_cast<uint32_t>(rdma.inline_size.value_or(kDefaultInline)),
      .max_completions = static_cast<uint32_t>(device.max_cqe),
      // On a ConnectX, eight fit in the room that inline data takes anyway.
      .pieces = static_cast<uint32_t>(
          iwarp ? 1
                : std::clamp<int>(std::min(device.max_sge, device.max_sge_rd),
                                  1, backend::Link::kMaxPieces)),
      .read_depth = static_cast<uint8_t>(read_depth),
      .retry_count = static_cast<uint8_t>(retries.count),
      .ack_timeout = static_cast<uint8_t>(retries.exponent),
      .windows = static_cast<size_t>(
          has_windows ? std::min(options.verbs.max_windows, device.max_mw) : 0),
      .atomics = device.atomic_cap,
      .iwarp = iwarp,
      .software = IsSoftware(device),
      // Others offer them, but bnxt_re garbles a batch of several requests.
      .wr_calls = !iwarp && (device.vendor_id == kMellanox ||
                             device.vendor_id == kSoftRoce),
      .honours_iova = device.vendor_id != kSoftIwarp,
      .windows_drain = device.vendor_id != kSoftRoce,
      .min_relaxed_region = MinRelaxedRegion(device, rdma, locked_memory_limit),
  };
}

unsigned RemoteFlags(Access access, bool atomics) {
  switch (access) {
    case Access::kLocal:
      break;
    case Access::kRead:
      return IBV_ACCESS_REMOTE_READ;
    case Access::kWrite:
      return IBV_ACCESS_REMOTE_WRITE;
    case Access::kReadWrite:
      return IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
             (atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  }
  return 0;
}

unsigned RegionFlags(const DeviceLimits& limits, bool writable, Access access,
                     bool atomics) {
  unsigned flags =
      RemoteFlags(access, atomics && limits.atomics != IBV_ATOMIC_NONE);
  // The kernel pins pages for writing even for IBV_ACCESS_MW_BIND.
  if (!writable) return flags & IBV_ACCESS_REMOTE_READ;
  flags |= IBV_ACCESS_LOCAL_WRITE;
  if (limits.windows > 0) flags |= IBV_ACCESS_MW_BIND;
  // On iWARP, the answer to a read arrives as a remote write.
  if (limits.iwarp) flags |= IBV_ACCESS_REMOTE_WRITE;
  return flags;
}

unsigned RelaxedFlags(unsigned flags) {
  return (flags & ~(IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)) |
         IBV_ACCESS_RELAXED_ORDERING;
}

uint64_t DisguisedAddress(uintptr_t address, uint64_t random) {
  // The offset in the largest page stays, so that the device can map huge pages
  // whole. The top bits are clear, so that no region wraps round.
  constexpr uint64_t kOffset = (uint64_t{1} << 30) - 1;
  return (random >> 2 & ~kOffset) | (address & kOffset);
}

size_t PoolCapacity(uint64_t locked_memory_limit, size_t nics) {
  // With both directions, that leaves three quarters for queues and users.
  return std::min<uint64_t>(locked_memory_limit / 8, nics * (32 << 20)) /
         kLargeBuffer;
}

}  // namespace weft::verbs
