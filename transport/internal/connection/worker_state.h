// What stands behind a Worker: an event loop, and its view of the transport's
// registered memory.

#ifndef WEFT_TRANSPORT_INTERNAL_CONNECTION_WORKER_STATE_H_
#define WEFT_TRANSPORT_INTERNAL_CONNECTION_WORKER_STATE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/transport/internal/base/owner.h"
#include "weft/transport/internal/connection/port_watch.h"
#include "weft/transport/internal/loop/context.h"
#include "weft/transport/internal/loop/event_loop.h"
#include "weft/transport/internal/loop/resolver.h"
#include "weft/transport/internal/rma/region_table.h"
#include "weft/transport/options.h"

namespace weft::internal {

class WorkerState final : public EventLoop {
 public:
  static absl::StatusOr<Owner<WorkerState>> Create(
      std::shared_ptr<Context> context, std::shared_ptr<RegionTable> regions,
      const WorkerOptions& options);

  RegionReader& regions() { return regions_; }
  Resolver& resolver() { return resolver_; }
  PortWatch& ports() { return ports_; }

 private:
  WorkerState(std::shared_ptr<Context> context,
              std::shared_ptr<RegionTable> regions,
              const WorkerOptions& options, Resources resources);

  RegionReader regions_;
  Resolver resolver_{post_queue()};
  PortWatch ports_{context()->fabric.get(), engines()};
};

void Release(WorkerState* worker);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_CONNECTION_WORKER_STATE_H_
