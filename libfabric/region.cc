#include "weft/libfabric/region.h"

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/parallel.h"

namespace weft::libfabric {

Region::Made Region::Register(const Nics& nics, backend::Devices devices,
                              std::span<std::byte> memory, bool writable,
                              Access access) {
  // verbs, and EFA before 2.5, register all memory for writing.
  if (nics.domains().empty() || !writable) return nullptr;
  auto region = std::make_unique<Region>();
  absl::Status status =
      region->Pin(nics, devices, memory.size(), writable, access,
                  [&](size_t nic, uint64_t rights) {
                    return nics.domains()[nic]->Register(memory, rights);
                  });
  if (!status.ok()) return status;
  return region;
}

Region::Made Region::RegisterDevice(const Nics& nics, backend::Devices devices,
                                    const backend::DeviceMemory& memory,
                                    bool writable, Access access) {
  if (nics.domains().empty()) {
    return absl::UnimplementedError(
        absl::StrFormat("libfabric's %s provider has no native path here",
                        nics.provider().name));
  }
  auto region = std::make_unique<Region>();
  region->on_device_ = true;
  std::vector<std::string_view> methods(nics.domains().size());
  absl::Status status =
      region->Pin(nics, devices, memory.memory.size(), writable, access,
                  [&](size_t nic, uint64_t rights) {
                    return nics.domains()[nic]->RegisterDevice(memory, rights,
                                                               methods[nic]);
                  });
  if (!status.ok()) return status;
  region->method_ = methods[std::countr_zero(region->devices_)];
  return region;
}

absl::Status Region::Pin(const Nics& nics, backend::Devices devices,
                         size_t size, bool writable, Access access,
                         RegisterWith register_with) {
  const bool reads = access == Access::kRead || access == Access::kReadWrite;
  const bool writes = access == Access::kWrite || access == Access::kReadWrite;
  // No FI_SEND, for which providers let any peer read.
  const uint64_t rights = FI_WRITE | (writable ? FI_READ : 0) |
                          (reads ? FI_REMOTE_READ : 0) |
                          (writes ? FI_REMOTE_WRITE : 0);
  reuses_keys_ = nics.domains()[0]->needs(FI_MR_PROV_KEY);

  std::vector<size_t> wanted;
  for (size_t nic = 0; nic < nics.ports().size(); ++nic) {
    if ((devices >> nic & 1) != 0 && !nics.ports()[nic].presence.Removed()) {
      wanted.push_back(nic);
    }
  }
  if (wanted.empty()) return absl::UnavailableError("its NICs were removed");
  std::vector<absl::StatusOr<Registration>> made(wanted.size());
  internal::PinInParallel(wanted.size(), size, [&](size_t i) {
    made[i] = register_with(wanted[i], rights);
  });
  on_nic_.resize(nics.ports().size());
  devices_ = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!made[i].ok()) return made[i].status();
    on_nic_[wanted[i]] = *std::move(made[i]);
    devices_ |= backend::Devices{1} << wanted[i];
  }
  return absl::OkStatus();
}

std::string Region::PackKey() const {
  std::vector<KeyEntry> entries;
  for (size_t nic = 0; nic < on_nic_.size(); ++nic) {
    if (on_nic_[nic].handle == nullptr) continue;
    entries.push_back({static_cast<uint8_t>(nic), on_nic_[nic].start});
  }
  return EncodeKey(entries);
}

// Those that Weft chooses are random.
std::vector<uint64_t> Region::hardware_keys() const {
  std::vector<uint64_t> keys;
  for (size_t nic = 0; reuses_keys_ && nic < on_nic_.size(); ++nic) {
    if (on_nic_[nic].handle == nullptr) continue;
    keys.push_back(uint64_t{nic} << 56 ^ on_nic_[nic].start.key);
  }
  return keys;
}

}  // namespace weft::libfabric
