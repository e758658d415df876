// The backend "verbs": libibverbs and librdmacm, with nothing in between.

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/transport/backend.h"
#include "weft/transport/device.h"
#include "weft/transport/link.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/engine.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/loopback.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/region.h"

namespace weft::verbs {
namespace {

bool NicsServeAtomics(const Nics& nics) {
  std::vector<ibv_atomic_cap> devices;
  for (const auto& nic : nics.all()) devices.push_back(nic->limits().atomics);
  return !nics.options().verbs.cpu_atomics && AtomicsAgree(devices);
}

class Fabric final : public backend::Fabric {
 public:
  Fabric(Nics nics, CmChannel waiting_calls)
      : nics_(std::move(nics)),
        waiting_calls_(std::move(waiting_calls)),
        nic_atomics_(NicsServeAtomics(nics_)) {}

  bool has_rdma() const override { return true; }

  std::string Describe() const override {
    return "verbs on " +
           absl::StrJoin(nics_.ports(), ", ",
                         [](std::string* out, const Device& port) {
                           absl::StrAppend(out, port.name, ":", port.port);
                         });
  }

  absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine() override {
    return verbs::CreateEngine(nics_, waiting_calls_.get());
  }

  absl::StatusOr<std::unique_ptr<backend::Region>> Register(
      std::span<std::byte> memory, bool writable, Access access) override {
    return Region::Register(nics_, memory, writable, access,
                            nic_atomics_ ? &loopback_ : nullptr);
  }

 private:
  const Nics nics_;
  const CmChannel waiting_calls_;
  const bool nic_atomics_;
  Loopback loopback_{nics_};
};

absl::StatusOr<std::unique_ptr<backend::Fabric>> CreateFabric(
    const TransportOptions& options) {
  absl::StatusOr<Nics> nics = Nics::Open(options);
  if (!nics.ok()) return nics.status();
  auto waiting_calls = OwnChannel<CmChannel>(rdma_create_event_channel());
  if (waiting_calls == nullptr) {
    return Cannot("open the RDMA connection manager (is rdma_ucm loaded?)");
  }
  return std::make_unique<Fabric>(*std::move(nics), std::move(waiting_calls));
}

[[maybe_unused]] const bool registered =
    backend::RegisterBackend({.name = "verbs",
                              .create = CreateFabric,
                              .query_mtu = QueryMtu,
                              .behind_socket = true});

}  // namespace
}  // namespace weft::verbs
