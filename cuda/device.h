// What a GPU is, and what it can do. Thread-safe; each call starts the driver.

#ifndef WEFT_CUDA_DEVICE_H_
#define WEFT_CUDA_DEVICE_H_

#include <string>

#include "absl/status/statusor.h"

namespace weft::cuda {

struct DeviceInfo {
  std::string name;
  // As in /sys/bus/pci/devices, such as "0000:3b:00.0". Unlike a device's
  // number, it does not depend on CUDA_VISIBLE_DEVICES.
  std::string pci_address;
  int driver_version = 0;  // CUDA's, such as 12040 for 12.4.
  bool dmabuf = false;     // ExportDmabuf can work.
  bool peermem = false;    // The GPU allows RDMA; the module may be missing.
  // A kernel may miss what a NIC has written, until that is flushed.
  bool needs_flush = true;
  // FlushRdmaWrites can do that. If not, the NIC must read a byte back.
  bool can_flush = false;
};

absl::StatusOr<int> CountDevices();
// InvalidArgument if there is no such device.
absl::StatusOr<DeviceInfo> DescribeDevice(int device);

}  // namespace weft::cuda

#endif  // WEFT_CUDA_DEVICE_H_
