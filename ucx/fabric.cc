#include "weft/ucx/fabric.h"

#include <ucp/api/ucp.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/transport/internal/base/fork.h"
#include "weft/transport/internal/host/rdma_port.h"
#include "weft/ucx/config.h"
#include "weft/ucx/context.h"
#include "weft/ucx/engine.h"
#include "weft/ucx/library.h"
#include "weft/ucx/nics.h"
#include "weft/ucx/region.h"
#include "weft/ucx/wire.h"

namespace weft::ucx {
namespace {

// UCX's thread is not copied to a child, and its locks are.
constinit internal::ForkGuard fork_guard;

class Fabric final : public backend::Fabric {
 public:
  explicit Fabric(Nics nics) : nics_(std::move(nics)) {
    for (const internal::RdmaPort& port : nics_.ports()) {
      ports_.push_back(port.description);
    }
    fork_guard.Enter();
  }
  ~Fabric() override { fork_guard.Leave(); }

  bool has_rdma() const override { return nics_.first().lanes().any_rdma; }

  std::string Describe() const override {
    return absl::StrCat("UCX ", lib().ucp_get_version_string(), " with ",
                        nics_.first().lanes().transports,
                        Context::Restrictions());
  }

  absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine() override {
    if (has_rdma()) internal::RdmaCmGuard().Enter();
    return ucx::CreateEngine(nics_);
  }

  std::span<const backend::Port> ports() const override { return ports_; }

  absl::StatusOr<std::unique_ptr<backend::Region>> Register(
      std::span<std::byte> memory, bool writable, Access access) override {
    return RegisterOn(backend::kAllDevices, memory, writable, access);
  }

  // UCX, from 1.13 to 1.22, registers all memory for writing.
  absl::StatusOr<std::unique_ptr<backend::Region>> RegisterOn(
      backend::Devices devices, std::span<std::byte> memory, bool writable,
      Access access) override {
    if (!nics_.first().native() || !writable) return nullptr;
    auto region = std::make_unique<Region>(access);
    absl::Status status = region->Register(nics_, devices, memory);
    if (!status.ok()) return status;
    return region;
  }

  absl::StatusOr<std::unique_ptr<backend::Region>> RegisterDevice(
      backend::Devices devices, const backend::DeviceMemory& memory,
      bool writable, Access access) override {
    if (!memory.cuda) {
      return absl::UnimplementedError(
          "UCX takes only memory that CUDA lets a NIC pin; a bare dma-buf "
          "needs the verbs backend");
    }
    absl::Status status = nics_.first().CheckCuda();
    if (!status.ok()) return status;
    if (!writable) {
      return absl::UnimplementedError(
          "UCX registers all memory for writing; read-only memory needs the "
          "verbs backend");
    }
    auto region = std::make_unique<Region>(access, UCS_MEMORY_TYPE_CUDA);
    status = region->Register(nics_, devices, memory.memory);
    if (!status.ok()) return status;
    return region;
  }

  // Import says what is wrong with a key that does not decode.
  backend::Devices DevicesOf(std::string_view key) const override {
    return Key::Decode(key).value_or(Key()).devices();
  }

 private:
  const Nics nics_;
  std::vector<backend::Port> ports_;
};

[[maybe_unused]] const bool registered = backend::RegisterBackend(
    {.name = "ucx", .create = &CreateFabric, .behind_socket = true});

}  // namespace

absl::StatusOr<std::unique_ptr<backend::Fabric>> CreateFabric(
    const TransportOptions& options) {
  absl::Status usable = fork_guard.Check("UCX");
  usable.Update(internal::RdmaCmGuard().Check("RDMA"));
  if (!usable.ok()) return usable;
  absl::StatusOr<Nics> nics = Nics::Open(options);
  if (!nics.ok()) return nics.status();
  absl::Status status =
      CheckRoomToLock(nics->first(), "a worker", kLockedPerWorker);
  if (!status.ok()) return status;
  return std::make_unique<Fabric>(*std::move(nics));
}

}  // namespace weft::ucx
