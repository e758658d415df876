// The verbs backend's part of a worker.

#ifndef WEFT_VERBS_ENGINE_H_
#define WEFT_VERBS_ENGINE_H_

#include <rdma/rdma_cma.h>

#include <memory>

#include "absl/status/statusor.h"
#include "weft/transport/backend.h"
#include "weft/verbs/atomic_lease.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/port_watch.h"

namespace weft::verbs {

// The arguments outlive the engine. See Listen for `waiting_calls`.
absl::StatusOr<std::unique_ptr<backend::Engine>> CreateEngine(
    const Nics& nics, AtomicLease& lease, PortWatch& watch,
    rdma_event_channel* waiting_calls);

}  // namespace weft::verbs

#endif  // WEFT_VERBS_ENGINE_H_
