// The configurations on device memory. Each starts from one on host memory,
// which must be linked beside it.

#include <cstdlib>

#include "weft/testing/configuration.h"
#include "weft/testing/gpu/stand_in.h"
#include "weft/transport/slice.h"

namespace weft::testing {
namespace {

using enum Path;

Configuration OnDevice(const char* base, DevicePaths paths) {
  Configuration c = MakeConfiguration(base);
  c.device = paths;
  if (!OnStandIn()) c.lacks[Capability::kStandIn] = "the driver is NVIDIA's";
  if (paths.registered != kNative) {
    c.lacks[Capability::kGpuDirect] = "device memory is staged";
  }
  return c;
}

Configuration Staged(const char* base) { return OnDevice(base, {}); }

Configuration Shared() {
  return OnDevice(
      "tcp_mapped",
      {.registered = kDeviceRing, .allocated = kMapped, .ring = true});
}

// No window binds to a dma-buf.
Configuration Dmabuf(const char* base) {
  return OnDevice(base, {kNative, kMapped, kChecked, /*ring=*/true});
}

// See //testing/gpu:verbs_shim.
Configuration Peermem() {
  setenv("WEFT_TEST_GPU_DIRECT", "peermem", /*overwrite=*/1);
  return OnDevice("verbs", {kNative, kMapped, kNative, /*ring=*/true});
}

Configuration Ordered() {
  return OnDevice("memory_rails", {kNative, kNative, kNative});
}

Configuration Unordered() {
  return OnDevice("memory_unordered", {kNative, kNative});
}

[[maybe_unused]] const bool registered =
    RegisterConfiguration("cuda_staged",
                          [] { return Staged("tcp_checked"); }) &&
    RegisterConfiguration("cuda_shared", Shared) &&
    RegisterConfiguration("cuda_ucx", [] { return Staged("ucx_native"); }) &&
    RegisterConfiguration("cuda_ucx_rdma", [] { return Staged("ucx_rdma"); }) &&
    RegisterConfiguration("cuda_verbs", [] { return Dmabuf("verbs"); }) &&
    RegisterConfiguration("cuda_verbs_rails",
                          [] { return Dmabuf("verbs_rails"); }) &&
    RegisterConfiguration(
        "cuda_efa",
        [] { return OnDevice("libfabric_efa", {kNative, kNative}); }) &&
    RegisterConfiguration("cuda_peermem", Peermem) &&
    RegisterConfiguration("cuda_rails", Ordered) &&
    RegisterConfiguration("cuda_unordered", Unordered);

}  // namespace
}  // namespace weft::testing
