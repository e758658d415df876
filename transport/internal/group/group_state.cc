#include "weft/transport/internal/group/group_state.h"

#include <cstddef>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/internal/group/group_lane.h"
#include "weft/transport/worker.h"

namespace weft::internal {

GroupState::GroupState(Worker& worker, int rank,
                       std::vector<Endpoint> endpoints)
    : executor(ExecutorOf(worker)),
      rank(rank),
      size(static_cast<int>(endpoints.size())),
      endpoints(std::move(endpoints)) {
  for (Endpoint& endpoint : this->endpoints) {
    inboxes.emplace_back(endpoint);
    sends.emplace_back(worker);
  }
}

void GroupState::Unref() {
  if (--references == 0) delete this;
}

absl::Status GroupState::CheckList(const char* call, size_t count) const {
  if (count == endpoints.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s: the list has %d entries, but needs one for each of %d ranks, the "
      "caller's included",
      call, count, size));
}

void Release(GroupState* group) {
  for (Endpoint& endpoint : group->endpoints) DropEndpoint(endpoint);
  group->Unref();
}

}  // namespace weft::internal
