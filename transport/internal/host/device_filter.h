// Choosing among RDMA ports, with a reason for each one that is passed over.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_DEVICE_FILTER_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_DEVICE_FILTER_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/device.h"

namespace weft::internal {

// What the ports are wanted for.
enum class PortUse { kAny, kQueuePairs };

// FindDevices, on a list that was read from `root`, which stands for /sys.
absl::StatusOr<std::vector<Device>> FilterDevices(
    std::vector<Device> devices, const DeviceFilter& filter,
    const std::vector<std::string>& interfaces,
    const std::filesystem::path& root = "/sys", PortUse use = PortUse::kAny);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_DEVICE_FILTER_H_
