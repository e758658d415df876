// The devices that a fabric uses. Thread-safe.

#ifndef WEFT_VERBS_NIC_H_
#define WEFT_VERBS_NIC_H_

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/transport/link.h"
#include "weft/transport/options.h"
#include "weft/verbs/buffers.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/handles.h"

namespace weft::verbs {

inline constexpr size_t kMaxNics = 64;  // The bits of backend::Devices.
inline constexpr char kDeviceFiles[] = "/dev/infiniband/";

// An open device and its protection domain.
class Nic {
 public:
  static absl::StatusOr<std::unique_ptr<Nic>> Open(
      ibv_context* context, uint8_t index, const TransportOptions& options);
  Nic(PdHandle pd, uint8_t index, const DeviceLimits& limits);

  // Its place among the fabric's devices, by which keys name it.
  uint8_t index() const { return index_; }
  backend::Devices bit() const { return backend::Devices{1} << index_; }
  const std::string& name() const { return name_; }
  ibv_context* context() const { return pd_->context; }
  ibv_pd* pd() const { return pd_.get(); }
  const DeviceLimits& limits() const { return limits_; }

  // In the RESET state. Null, with errno set, if the device refuses.
  QpHandle CreateQueuePair(ibv_cq* completions) const;

  // The page whose first word peers read to confirm their writes, and where
  // their probes and this side's such reads land. It is pinned only while some
  // link has it.
  absl::StatusOr<std::shared_ptr<const Slab>> SharePage();

  // Acknowledges the events of `context`, which is open on this device, and
  // logs them. Any engine may read them, so they are only counted: the failure
  // of a queue pair reaches its own engine as flushed receives.
  void ReadEvents(ibv_context* context, const LogSink& log);
  // A driver that cannot take a device from its users, such as Soft-RoCE, gives
  // no event as it is removed. It waits for them, with its files gone.
  void CheckPresent();
  bool failed() const { return failed_; }
  void set_failed() {
    if (!failed_.exchange(true)) ++changes_;
  }
  // Whether a GPU's memory has ever been registered on it.
  bool knows_device_memory() const {
    return knows_device_memory_.load(std::memory_order_relaxed);
  }
  void set_knows_device_memory() { knows_device_memory_ = true; }
  // Grows with each news of its ports, their addresses or its end.
  uint64_t changes() const { return changes_; }

 private:
  absl::Status FitQueuePair(bool exactly);

  const PdHandle pd_;
  const uint8_t index_;
  const std::string name_;
  std::vector<std::string> files_;
  DeviceLimits limits_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> knows_device_memory_ = false;
  std::atomic<uint64_t> changes_ = 0;
  internal::Mutex mutex_;
  std::weak_ptr<const Slab> page_ ABSL_GUARDED_BY(mutex_);
};

struct Port {
  std::string name() const;  // "mlx5_0:1"
  // Unavailable, naming the port, unless it is active on a device that works.
  absl::Status CheckUp() const;
  // Where its table has rdma.partition_key now, as a full member if it can.
  absl::StatusOr<uint16_t> FindPartition(const RdmaOptions& options) const;

  Nic* nic = nullptr;
  uint8_t number = 0;
  size_t place = 0;  // Among Nics::ports.
};

class Nics {
 public:
  // Opens what the options allow, or says why nothing can be used.
  static absl::StatusOr<Nics> Open(const TransportOptions& options);

  const TransportOptions& options() const { return *options_; }
  std::span<const std::unique_ptr<Nic>> all() const { return nics_; }
  // The ports that were usable at the start, as they were, the fastest first.
  const std::vector<Device>& ports() const { return ports_; }
  Port port(size_t place) const;
  // The same, for Fabric::ports.
  std::vector<backend::Port> DescribePorts() const;

  // The port that `id` is bound to. Unavailable if the options do not allow it,
  // or the interface with the id's address.
  absl::StatusOr<Port> PortOf(rdma_cm_id* id) const;

 private:
  explicit Nics(const TransportOptions& options) : options_(&options) {}

  const TransportOptions* options_;
  // rdma_cm's own contexts: an id works with no others.
  Handle<ibv_context*, rdma_free_devices> contexts_;
  std::vector<std::unique_ptr<Nic>> nics_;
  std::vector<Device> ports_;
};

// Backend::query_mtu.
int QueryMtu(const std::string& device, int port);

}  // namespace weft::verbs

#endif  // WEFT_VERBS_NIC_H_
