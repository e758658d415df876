#include "weft/ucx/fabric.h"

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/transport/internal/base/fork.h"
#include "weft/ucx/config.h"
#include "weft/ucx/context.h"
#include "weft/ucx/engine.h"
#include "weft/ucx/library.h"
#include "weft/ucx/region.h"

namespace weft::ucx {
namespace {

// UCX's thread is not copied to a child, and its locks are.
constinit internal::ForkGuard fork_guard;

class Fabric final : public backend::Fabric {
 public:
  explicit Fabric(std::unique_ptr<Context> context)
      : context_(std::move(context)) {
    fork_guard.Enter();
  }
  ~Fabric() override { fork_guard.Leave(); }

  bool has_rdma() const override { return context_->lanes().any_rdma; }

  std::string Describe() const override {
    return absl::StrCat("UCX ", lib().ucp_get_version_string(), " with ",
                        context_->lanes().transports, Context::Restrictions());
  }

  absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine() override {
    if (has_rdma()) internal::RdmaCmGuard().Enter();
    return ucx::CreateEngine(*context_);
  }

  // UCX, from 1.13 to 1.22, registers all memory for writing.
  absl::StatusOr<std::unique_ptr<backend::Region>> Register(
      std::span<std::byte> memory, bool writable, Access access) override {
    if (!context_->native() || !writable) return nullptr;
    auto region = std::make_unique<Region>(*context_, access);
    if (absl::Status status = region->Register(memory); !status.ok()) {
      return status;
    }
    return region;
  }

 private:
  const std::unique_ptr<Context> context_;
};

[[maybe_unused]] const bool registered = backend::RegisterBackend(
    {.name = "ucx", .create = &CreateFabric, .behind_socket = true});

}  // namespace

absl::StatusOr<std::unique_ptr<backend::Fabric>> CreateFabric(
    const TransportOptions& options) {
  absl::Status usable = fork_guard.Check("UCX");
  usable.Update(internal::RdmaCmGuard().Check("RDMA"));
  if (!usable.ok()) return usable;
  absl::StatusOr<std::unique_ptr<Context>> context = Context::Create(options);
  if (!context.ok()) return context.status();
  absl::Status status =
      CheckRoomToLock(**context, "a worker", kLockedPerWorker);
  if (!status.ok()) return status;
  return std::make_unique<Fabric>(*std::move(context));
}

}  // namespace weft::ucx
