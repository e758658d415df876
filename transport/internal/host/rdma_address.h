// The IP addresses of RDMA ports, at which rdma_cm listens.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_RDMA_ADDRESS_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_RDMA_ADDRESS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/transport/device.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

struct RdmaAddress {
  const Device* port;
  backend::SocketAddress address;  // With port number 0.
};

// `wish`, if one of `ports` has it on one of `interfaces`. Otherwise their
// first address, IPv4 before IPv6.
absl::StatusOr<RdmaAddress> ChooseRdmaAddress(
    const std::vector<Device>& ports,
    const std::vector<std::string>& interfaces,
    const backend::SocketAddress& wish = {});

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_RDMA_ADDRESS_H_
