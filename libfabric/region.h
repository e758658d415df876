// The user's memory on the native path, on this side and on the peer's.

#ifndef WEFT_LIBFABRIC_REGION_H_
#define WEFT_LIBFABRIC_REGION_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/libfabric/domain.h"
#include "weft/libfabric/nics.h"
#include "weft/libfabric/wire.h"
#include "weft/transport/backend.h"
#include "weft/transport/link.h"
#include "weft/transport/slice.h"

namespace weft::libfabric {

class Region final : public backend::Region {
 public:
  using Made = absl::StatusOr<std::unique_ptr<backend::Region>>;

  // As Fabric::RegisterOn and RegisterDevice.
  static Made Register(const Nics& nics, backend::Devices devices,
                       std::span<std::byte> memory, bool writable,
                       Access access);
  static Made RegisterDevice(const Nics& nics, backend::Devices devices,
                             const backend::DeviceMemory& memory, bool writable,
                             Access access);

  std::string PackKey() const override;
  std::vector<uint64_t> hardware_keys() const override;
  std::string_view method() const override { return method_; }

  void* descriptor(size_t nic) const { return on_nic_[nic].descriptor; }

 private:
  using RegisterWith = absl::FunctionRef<absl::StatusOr<Registration>(
      size_t nic, uint64_t rights)>;

  absl::Status Pin(const Nics& nics, backend::Devices devices, size_t size,
                   bool writable, Access access, RegisterWith register_with);

  std::vector<Registration> on_nic_;
  bool reuses_keys_ = false;
  std::string_view method_;
};

struct RemoteRegion final : backend::RemoteRegion {
  explicit RemoteRegion(Target first) : start(first) {}
  const Target start;
};

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_REGION_H_
