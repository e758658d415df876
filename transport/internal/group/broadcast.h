// A pipelined broadcast, down the trees of broadcast_tree.h.

#ifndef WEFT_TRANSPORT_INTERNAL_GROUP_BROADCAST_H_
#define WEFT_TRANSPORT_INTERNAL_GROUP_BROADCAST_H_

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/transport/internal/group/group_state.h"
#include "weft/transport/slice.h"
#include "weft/transport/task.h"

namespace weft::internal {

// The group has no collective pending. The call counts from here.
Task<absl::Status> StartBroadcast(GroupState& group, int root, LocalSlice slice,
                                  absl::Duration timeout);

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_GROUP_BROADCAST_H_
