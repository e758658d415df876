// A dissemination barrier: in each round a member tells the one `distance`
// ahead that it, and all whom it has heard of, have arrived.
//
// A failure is passed on in the same way. Survivors evict the member that it
// names, so it must name the same one for all of them.

#ifndef WEFT_TRANSPORT_INTERNAL_GROUP_BARRIER_H_
#define WEFT_TRANSPORT_INTERNAL_GROUP_BARRIER_H_

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/transport/internal/group/group_state.h"
#include "weft/transport/task.h"

namespace weft::internal {

// The first round leaves in this call, as any operation does.
Task<absl::Status> StartBarrier(GroupState& group, absl::Duration timeout);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_GROUP_BARRIER_H_
