// The devices that a fabric uses. Thread-safe.

#ifndef WEFT_VERBS_NIC_H_
#define WEFT_VERBS_NIC_H_

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/device.h"
#include "weft/transport/options.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/handles.h"

namespace weft::verbs {

// An open device and its protection domain.
class Nic {
 public:
  static absl::StatusOr<std::unique_ptr<Nic>> Open(
      ibv_context* context, uint8_t index, const TransportOptions& options);
  Nic(PdHandle pd, uint8_t index, const DeviceLimits& limits);

  // Its place among the fabric's devices, by which keys name it.
  uint8_t index() const { return index_; }
  const std::string& name() const { return name_; }
  ibv_context* context() const { return pd_->context; }
  ibv_pd* pd() const { return pd_.get(); }
  const DeviceLimits& limits() const { return limits_; }

  // In the RESET state. Null, with errno set, if the device refuses.
  QpHandle CreateQueuePair(ibv_cq* completions) const;

  // Logs and acknowledges the device's events. Any engine may read them, so
  // none is acted on but the device's end: the failure of a queue pair reaches
  // its own engine as flushed receives.
  void ReadEvents(const LogSink& log);
  // A driver that cannot take a device from its users, such as Soft-RoCE, gives
  // no event as it is removed. It waits for them, with its file gone.
  void CheckPresent();
  bool failed() const { return failed_.load(std::memory_order_relaxed); }
  void set_failed() { failed_.store(true, std::memory_order_relaxed); }

 private:
  absl::Status FitQueuePair(bool exactly);

  const PdHandle pd_;
  const uint8_t index_;
  const std::string name_;
  const bool had_file_;
  DeviceLimits limits_;
  std::atomic<bool> failed_ = false;
};

struct Port {
  std::string name() const;  // "mlx5_0:1"

  Nic* nic = nullptr;
  uint8_t number = 0;
};

class Nics {
 public:
  // Opens what the options allow, or says why nothing can be used.
  static absl::StatusOr<Nics> Open(const TransportOptions& options);

  const TransportOptions& options() const { return *options_; }
  std::span<const std::unique_ptr<Nic>> all() const { return nics_; }
  // The ports that were usable at the start.
  const std::vector<Device>& ports() const { return ports_; }

  // Its `nic` is null unless the port is one of ports().
  Port Find(std::string_view device, int number) const;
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
