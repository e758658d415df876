// This host's own ports, beyond what device.h gives.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_DEVICE_LIST_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_DEVICE_LIST_H_

#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/device.h"
#include "weft/transport/options.h"

namespace weft::internal {

// FindDevices, for UCX and verbs.
absl::StatusOr<std::vector<Device>> FindQueuePairDevices(
    const TransportOptions& options);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_DEVICE_LIST_H_
