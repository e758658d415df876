#include "weft/transport/internal/host/device_list.h"

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/device_filter.h"
#include "weft/transport/internal/host/sysfs.h"

namespace weft {
namespace {

int QueryMtu(const Device& device) {
  for (const backend::Backend& backend : backend::RegisteredBackends()) {
    if (backend.query_mtu == nullptr) continue;
    const int mtu = backend.query_mtu(device.name, device.port);
    if (mtu != 0) return mtu;
  }
  return 0;
}

}  // namespace

std::vector<Device> ListDevices() {
  return internal::ReadDevices("/sys", QueryMtu);
}

absl::StatusOr<std::vector<Device>> FindDevices(
    const DeviceFilter& filter, const std::vector<std::string>& interfaces) {
  return internal::FilterDevices(ListDevices(), filter, interfaces);
}

absl::StatusOr<std::vector<Device>> internal::FindQueuePairDevices(
    const TransportOptions& options) {
  return FilterDevices(ListDevices(), options.devices, options.interfaces,
                       "/sys", PortUse::kQueuePairs);
}

}  // namespace weft
