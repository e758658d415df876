#include "testing/own_fabric.h"

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/backend.h"

namespace {

namespace backend = weft::backend;

class OwnFabric final : public backend::Fabric {
 public:
  explicit OwnFabric(std::unique_ptr<backend::Fabric> links)
      : links_(std::move(links)) {}

  bool has_rdma() const override { return false; }
  std::string Describe() const override { return "the monorepo's own"; }

  absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine() override {
    return links_->CreateEngine();
  }

  absl::StatusOr<std::unique_ptr<backend::Region>> Register(
      std::span<std::byte> /*memory*/, bool /*writable*/,
      weft::Access /*access*/) override {
    return nullptr;
  }

 private:
  const std::unique_ptr<backend::Fabric> links_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<backend::Fabric>> CreateOwnFabric(
    const weft::TransportOptions& options) {
  for (const backend::Backend& linked : backend::RegisteredBackends()) {
    if (linked.name != "memory") continue;
    auto links = linked.create(options);
    if (!links.ok()) return links.status();
    return std::make_unique<OwnFabric>(*std::move(links));
  }
  return absl::UnavailableError("the in-memory backend is not linked");
}
