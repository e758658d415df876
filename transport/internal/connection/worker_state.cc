#include "weft/transport/internal/connection/worker_state.h"

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace weft::internal {

absl::StatusOr<Owner<WorkerState>> WorkerState::Create(
    std::shared_ptr<Context> context, std::shared_ptr<RegionTable> regions,
    const WorkerOptions& options) {
  if (options.spin < absl::ZeroDuration()) {
    return absl::InvalidArgumentError("spin must not be negative");
  }
  absl::StatusOr<Resources> resources = Acquire(*context);
  if (!resources.ok()) return resources.status();
  return Owner<WorkerState>(new WorkerState(
      std::move(context), std::move(regions), options, *std::move(resources)));
}

WorkerState::WorkerState(std::shared_ptr<Context> context,
                         std::shared_ptr<RegionTable> regions,
                         const WorkerOptions& options, Resources resources)
    : EventLoop(std::move(context), options.spin, std::move(resources)),
      regions_(std::move(regions)) {}

void Release(WorkerState* worker) {
  worker->Shutdown();
  worker->Unref();
}

}  // namespace weft::internal
