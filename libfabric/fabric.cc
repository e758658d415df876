// The backend "libfabric": reliable datagrams on any of its providers.

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/libfabric/engine.h"
#include "weft/libfabric/nics.h"
#include "weft/libfabric/region.h"
#include "weft/libfabric/wire.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/base/fork.h"
#include "weft/transport/internal/host/rdma_port.h"
#include "weft/transport/link.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"

namespace weft::libfabric {
namespace {

constinit internal::ForkGuard fork_guard;

class Fabric final : public backend::Fabric {
 public:
  explicit Fabric(std::unique_ptr<Nics> nics) : nics_(std::move(nics)) {
    fork_guard.Enter();
    for (const internal::RdmaPort& port : nics_->ports()) {
      ports_.push_back(port.description);
    }
  }
  ~Fabric() override { fork_guard.Leave(); }

  bool has_rdma() const override { return nics_->provider().rdma; }
  std::string Describe() const override { return nics_->Describe(); }

  absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine() override {
    return libfabric::CreateEngine(*nics_);
  }

  Region::Made Register(std::span<std::byte> memory, bool writable,
                        Access access) override {
    return RegisterOn(backend::kAllDevices, memory, writable, access);
  }
  Region::Made RegisterOn(backend::Devices devices, std::span<std::byte> memory,
                          bool writable, Access access) override {
    return Region::Register(*nics_, devices, memory, writable, access);
  }
  Region::Made RegisterDevice(backend::Devices devices,
                              const backend::DeviceMemory& memory,
                              bool writable, Access access) override {
    return Region::RegisterDevice(*nics_, devices, memory, writable, access);
  }

  std::span<const backend::Port> ports() const override { return ports_; }

  backend::Devices DevicesOf(std::string_view key) const override {
    const absl::StatusOr<std::vector<KeyEntry>> entries = DecodeKey(key);
    if (!entries.ok()) return backend::kAllDevices;  // Import says why.
    backend::Devices devices = 0;
    for (const KeyEntry& entry : *entries) {
      devices |= backend::Devices{1} << entry.nic;
    }
    return devices;
  }

 private:
  const std::unique_ptr<Nics> nics_;
  std::vector<backend::Port> ports_;
};

void WarnOfIgnoredOptions(const TransportOptions& options) {
  const RdmaOptions& rdma = options.rdma;
  const std::pair<const char*, bool> all[] = {
      {"inline_size", rdma.inline_size.has_value()},
      {"retry_count", rdma.retry_count.has_value()},
      {"ack_timeout", rdma.ack_timeout.has_value()},
      {"traffic_class", rdma.traffic_class.has_value()},
      {"gid_index", rdma.gid_index.has_value()},
      {"partition_key", rdma.partition_key.has_value()},
      {"relaxed_ordering", rdma.relaxed_ordering.has_value()}};
  for (const auto& [name, set] : all) {
    if (!set || !options.log) continue;
    options.log(absl::LogSeverity::kWarning,
                absl::StrFormat("libfabric has no way to set rdma.%s; see its "
                                "provider's variables in `fi_info -e`",
                                name));
  }
}

absl::StatusOr<std::unique_ptr<backend::Fabric>> CreateFabric(
    const TransportOptions& options) {
  if (absl::Status status = fork_guard.Check("libfabric"); !status.ok()) {
    return status;
  }
  auto nics = Nics::Open(options);
  if (!nics.ok()) return nics.status();
  WarnOfIgnoredOptions(options);
  return std::make_unique<Fabric>(*std::move(nics));
}

[[maybe_unused]] const bool registered = backend::RegisterBackend(
    {.name = "libfabric", .create = CreateFabric, .behind_socket = true});

}  // namespace
}  // namespace weft::libfabric
