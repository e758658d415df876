// The RDMA ports on which a vendor's library brings links up, and their health.

#ifndef WEFT_TRANSPORT_INTERNAL_HOST_RDMA_PORT_H_
#define WEFT_TRANSPORT_INTERNAL_HOST_RDMA_PORT_H_

#include <sys/types.h>

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/internal/host/interfaces.h"
#include "weft/transport/options.h"
#include "weft/transport/socket_address.h"

namespace weft::internal {

// Tells whether a device is still the one that was there at the start.
//
// Soft-RoCE's own entry in sysfs stays, with active ports, until the last
// process has closed the deleted device. Its entry for verbs goes at once.
class Presence {
 public:
  Presence() = default;
  explicit Presence(const std::string& device,
                    const std::filesystem::path& root = "/sys");

  // False where sysfs has never shown the device.
  bool Removed() const;

 private:
  std::string entry_;
  ino_t inode_ = 0;
};

struct RdmaPort {
  // Whether it is active, and has its address, if any, on an interface that
  // runs.
  bool IsUp() const;

  Device device;
  InterfaceAddress own;
  backend::Port description;
  Presence presence;
  std::string state_file;  // Kept, so that IsUp allocates nothing.
};

// One that needs no IP address. Port::device is left to the caller.
RdmaPort PortWithoutAddress(const Device& device,
                            const TransportOptions& options,
                            std::span<const InterfaceAddress> addresses);

// For rdma_cm: those of `devices` that have one of `addresses`, and meet
// `options` by it: the fastest first. Port::device is left to the caller.
std::vector<RdmaPort> FindRdmaPorts(
    std::span<const Device> devices, const TransportOptions& options,
    std::span<const InterfaceAddress> addresses);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_HOST_RDMA_PORT_H_
