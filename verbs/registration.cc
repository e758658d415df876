#include "weft/verbs/registration.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/base/parallel.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {
namespace {

// The second is from a kernel that does not know the call.
bool LacksDmabuf(int error) {
  return error == EOPNOTSUPP || error == EPROTONOSUPPORT;
}

std::string Cause(int error) {
  std::string cause = std::generic_category().message(error);
  if (error == ENOMEM) cause += " (see `ulimit -l`, and the GPU's free BAR1)";
  return cause;
}

// Each error is 0 if that way was not open.
absl::Status DeviceMemoryError(const Nic& nic, int dmabuf_error,
                               int peermem_error) {
  std::string why =
      dmabuf_error == 0
          ? "the GPU's driver gives no dma-buf, which takes NVIDIA's open "
            "kernel modules and a GPU for data centres or workstations"
      : LacksDmabuf(dmabuf_error)
          ? "it takes no dma-buf, which needs Linux 5.12 or later and a NIC "
            "whose driver and rdma-core provider support it, such as mlx5"
          : "it refuses the dma-buf: " + Cause(dmabuf_error);
  // Without the module, the kernel finds no pages at such an address.
  if (peermem_error == EFAULT) {
    why +=
        "; and it has no peermem: install DOCA-OFED, and run `modprobe "
        "nvidia-peermem`";
  } else if (peermem_error != 0) {
    why += "; and through peermem: " + Cause(peermem_error);
  }
  absl::StatusCode code = absl::StatusCode::kUnavailable;
  if (dmabuf_error == ENOMEM || peermem_error == ENOMEM) {
    code = absl::StatusCode::kResourceExhausted;
  } else if (dmabuf_error == 0 || LacksDmabuf(dmabuf_error)) {
    code = absl::StatusCode::kUnimplemented;
  } else if (dmabuf_error == EBADF || dmabuf_error == EINVAL) {
    code = absl::StatusCode::kInvalidArgument;
  }
  return {code,
          absl::StrCat(nic.name(), " cannot reach the device's memory: ", why)};
}

}  // namespace

void RegisterEach(std::span<Registration> registrations,
                  const backend::DeviceMemory& memory, uint64_t address) {
  const std::span<std::byte> bytes = memory.memory;
  internal::PinInParallel(registrations.size(), bytes.size(), [&](size_t i) {
    auto& [nic, flags, as_dmabuf, mr, error] = registrations[i];
    if (mr != nullptr) return;
    mr.reset(as_dmabuf ? ibv_reg_dmabuf_mr(
                             nic->pd(), memory.dmabuf_offset, bytes.size(),
                             address, memory.dmabuf,
                             static_cast<int>(flags & ~IBV_ACCESS_MW_BIND))
                       : ibv_reg_mr_iova2(nic->pd(), bytes.data(), bytes.size(),
                                          address, flags));
    error = mr == nullptr ? errno : 0;
  });
}

std::vector<absl::Status> RegisterEachWay(std::span<Registration> registrations,
                                          const backend::DeviceMemory& memory,
                                          uint64_t address) {
  if (memory.dmabuf >= 0) {
    for (Registration& one : registrations) one.as_dmabuf = true;
    RegisterEach(registrations, memory, address);
  }
  std::vector<int> dmabuf_errors;
  for (Registration& one : registrations) {
    dmabuf_errors.push_back(one.error);
    one.as_dmabuf = one.mr != nullptr;
    one.error = 0;
  }
  if (memory.cuda &&
      !std::ranges::all_of(registrations, &Registration::as_dmabuf)) {
    RegisterEach(registrations, memory, address);
  }

  std::vector<absl::Status> outcomes(registrations.size());
  for (size_t i = 0; i < outcomes.size(); ++i) {
    const Registration& one = registrations[i];
    if (one.mr != nullptr) continue;
    one.nic->CheckPresent();
    outcomes[i] = DeviceMemoryError(*one.nic, dmabuf_errors[i], one.error);
  }
  return outcomes;
}

}  // namespace weft::verbs
