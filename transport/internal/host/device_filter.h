// Choosing among RDMA ports, with a reason for each one that is passed over.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_DEVICE_FILTER_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_DEVICE_FILTER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/device.h"

namespace weft::internal {

// FindDevices, on a given list.
absl::StatusOr<std::vector<Device>> FilterDevices(
    std::vector<Device> devices, const DeviceFilter& filter,
    const std::vector<std::string>& interfaces);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_DEVICE_FILTER_H_
