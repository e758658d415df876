// How a device will be used, from its attributes and the options. These
// functions touch no device, so they can be tested for any.

#ifndef WEFT_VERBS_DEVICE_LIMITS_H_
#define WEFT_VERBS_DEVICE_LIMITS_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"

namespace weft::verbs {

// The send queue's budgets beside the transfers'.
inline constexpr uint32_t kSendBudget = 32;  // Bytes, credits and probes.
inline constexpr uint32_t kGoodbyeBudget = 1;
inline constexpr uint32_t kConfirmationBudget = 8;
inline constexpr uint32_t kFixedBudgets =
    kSendBudget + kGoodbyeBudget + kConfirmationBudget;

// A send gathers its staged bytes and a loan.
inline constexpr int kSendPieces = 2;

// A chain that moves this much is bulk data, and may use relaxed keys.
inline constexpr size_t kMinBulk = 4 << 10;

struct DeviceLimits {
  uint32_t send_queue() const {
    // On iWARP, a read follows each signalled write.
    return (iwarp ? 2 : 1) * transfers + kFixedBudgets;
  }
  // When a queue pair fails, even its unsignalled work completes.
  uint32_t completions() const { return send_queue() + receive_depth; }

  uint32_t transfers = 0;
  uint16_t receive_depth = 0;
  uint32_t inline_size = 0;  // A wish: only creating a queue pair can tell.
  uint32_t max_completions = 0;
  uint32_t pieces = 1;  // Of a write or read.
  uint8_t read_depth = 0;
  uint8_t retry_count = 0;
  uint8_t ack_timeout = 0;  // 4.096 us times two to this power.
  size_t windows = 0;       // For each link.
  ibv_atomic_cap atomics = IBV_ATOMIC_NONE;
  bool iwarp = false;
  bool software = false;  // Soft-RoCE or Soft-iWARP.
  bool wr_calls = false;  // Whether to post with the ibv_wr_ calls: a wish too.
  bool honours_iova = true;  // Whether a region can have a DisguisedAddress.
  // Whether freeing a window waits for the accesses that have begun. Soft-RoCE
  // (Linux 6.12) holds only the region while it copies a packet.
  bool windows_drain = true;
  // Regions of this size or more get a second key, with PCI relaxed ordering.
  size_t min_relaxed_region = SIZE_MAX;
};

// InvalidArgument, naming the option, if the device cannot honour one.
// Unavailable if the device cannot carry a link at all.
absl::StatusOr<DeviceLimits> ChooseLimits(const ibv_device_attr& device,
                                          bool iwarp,
                                          const TransportOptions& options,
                                          uint64_t locked_memory_limit);

// The ibv_access_flags for what peers may do.
unsigned RemoteFlags(Access access, bool atomics);
// Those for a registration.
unsigned RegionFlags(const DeviceLimits& limits, bool writable, Access access,
                     bool atomics);

// Those for the relaxed twin of a registration with `flags`.
unsigned RelaxedFlags(unsigned flags);

// An address for peers to know the memory at `address` by. The device recycles
// rkeys, but a stale key then points outside the new region.
uint64_t DisguisedAddress(uintptr_t address, uint64_t random);

// How many large buffers an engine may hold for one direction, on all its
// `nics` together, under this RLIMIT_MEMLOCK.
size_t PoolCapacity(uint64_t locked_memory_limit, size_t nics);

}  // namespace weft::verbs

#endif  // WEFT_VERBS_DEVICE_LIMITS_H_
