// Turns Weft's options into UCX's settings. Nothing here calls UCX.

#ifndef WEFT_UCX_CONFIG_H_
#define WEFT_UCX_CONFIG_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/options.h"

namespace weft::ucx {

// The most that UCX sends on TCP at a time. Its default of 8 KiB makes large
// transfers six times slower.
inline constexpr size_t kTcpSegmentSize = size_t{256} << 10;

// What UCX locks on each RDMA port, with the small pools of buffers: for a
// worker in all, and of that for its first link.
inline constexpr size_t kLockedPerWorker = size_t{3200} << 10;
inline constexpr size_t kLockedForSending = size_t{640} << 10;

// Names without "UCX_", and values. A later setting overrides an earlier one.
using Settings = std::vector<std::pair<std::string, std::string>>;

struct Host {
  // The value of NET_DEVICES. Empty: no restriction.
  std::vector<std::string> net_devices = {};
  // Whether there is an RDMA port to use.
  bool has_rdma = false;
  // Whether links on those ports can come up through rdma_cm.
  bool has_rdma_cm = false;
  // Whether there are several such ports.
  bool has_rails = false;
  bool has_soft_roce = false;
  bool has_connectx = false;
  bool short_of_locked_memory = false;
  bool may_use_gpus = false;
  // The names of the UCX_ variables in the environment, without that prefix.
  std::vector<std::string> variables = {};
};

// Whether links may run over UCX's own TCP. Under "auto" a peer without RDMA is
// served on Weft's socket.
bool AllowsTcp(const TransportOptions& options, const Host& host);

// Whether a link may move from the device that was dialled to any other. UCX
// 1.13 aborts if only one side of a link allows that.
bool UsesAllDevices(const TransportOptions& options, const Host& host);

// Weft's own settings: tuning, which gives way to the environment, then what
// safety and `options` demand, which does not. `options.ucx.config` is not in
// it. A name may be unknown to some versions of UCX.
Settings ChooseSettings(const TransportOptions& options, const Host& host);

// Unavailable if `rdma` asks for PCI relaxed ordering.
absl::Status CheckOrdering(const RdmaOptions& rdma);

// How many puts and gets a link may have in flight.
int TransfersInFlight(const RdmaOptions& rdma);

// The names to give ucp_config_modify in UCX 1.`minor` so that the setting
// `name` takes effect. InvalidArgument if there are none.
absl::StatusOr<std::vector<std::string>> Spellings(const std::string& name,
                                                   unsigned minor);

// Whether `manual`, the text of `ucx_info -f`, has the setting `name`.
bool IsDocumented(std::string_view manual, const std::string& name);

}  // namespace weft::ucx

#endif  // WEFT_UCX_CONFIG_H_
